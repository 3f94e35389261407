"""The interface of a cache that several fits share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar


class FitCache(ABC):
    """Reuses an intermediate result of `fit`, by overriding one private method of the model."""

    method_name: ClassVar[str]
    free_parameters: ClassVar[tuple[str, ...]] = ()
    """The parameters on which the cached result does not depend."""

    @staticmethod
    def is_applicable(estimator: Any) -> bool:
        return True

    @staticmethod
    def get_fit_order(estimator: Any) -> float:
        """Return the sort key of `estimator` among the estimators that share one cache."""
        return 0

    @abstractmethod
    def call_method(
        self, model: Any, original: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        """Return exactly what `original(*args, **kwargs)`, a method of `model`, would return."""

    def accelerate_prediction(self, model: Any) -> None:  # noqa: B027 (optional)
        """Modify a fitted `model` that will be used only for its predictions."""

    @contextmanager
    def override_method(self, model: Any) -> Iterator[None]:
        original = getattr(model, self.method_name)
        setattr(model, self.method_name, partial(self.call_method, model, original))
        try:
            yield
        finally:
            delattr(model, self.method_name)
