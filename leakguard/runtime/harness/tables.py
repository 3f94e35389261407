"""`TabularResult`, a result that converts to a pandas DataFrame."""

from abc import abstractmethod
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from leakguard.runtime.base.results import HarnessResult

Columns = Mapping[str, Any]


class TabularResult(HarnessResult):
    @abstractmethod
    def build_columns(self) -> Columns:
        """Return the values of each column of `to_frame`."""

    def to_frame(self) -> Any:
        """Return the result's numbers as a pandas DataFrame."""
        return create_frame(self.build_columns())


def create_frame(columns: Columns) -> Any:
    if find_spec("pandas") is None:
        raise ModuleNotFoundError("to_frame needs pandas: pip install pandas")
    import pandas

    return pandas.DataFrame(columns)
