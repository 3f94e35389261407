"""The types of step that a repair can move. Each is an expression, `node`, computed from `data`."""

from dataclasses import dataclass

import libcst as cst

from leakguard.catalog import Entry
from leakguard.fixes.code.syntax import Expression, Node


@dataclass(frozen=True, slots=True)
class FitStep:
    """A transformer or sampler that is fitted on `data` and then applied to it."""

    node: Expression
    data: Expression
    labels: Expression | None
    fit_call: cst.Call
    """The call that fits the estimator. For `fit_transform` it is `node` itself."""
    estimator: Expression | None
    """None for a function such as `scale`, for which `class_name` is the equivalent class."""
    class_name: str
    entry: Entry
    is_sampler: bool = False
    support_reads: tuple[Expression, ...] = ()
    """The reads of `data` in `node` and `definitions`, if they index it by a selector's support."""
    definitions: tuple[Node, ...] = ()

    @property
    def data_reads(self) -> tuple[Expression, ...]:
        return self.support_reads or (self.data,)


@dataclass(frozen=True, slots=True)
class FormulaStep:
    """A row-wise expression of `data`, which may also use statistics computed over its rows."""

    node: Expression
    data: Expression
    data_reads: tuple[Expression, ...]
    """Every read of the data in the formula."""
    statistics: tuple[Expression, ...] = ()
    definitions: tuple[Node, ...] = ()
    """The statements that assign further statistics to variables."""


@dataclass(frozen=True, slots=True)
class DataFrameCall:
    """A call of the form `pd.DataFrame(data, ...)`."""

    node: cst.Call
    data: Expression

    @property
    def data_reads(self) -> tuple[Expression, ...]:
        return (self.data,)


Step = FitStep | FormulaStep | DataFrameCall
