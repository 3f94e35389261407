"""Assertions on the optimism that `compare` and `audit` measure."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from leakguard.runtime.assertions.base import raise_failures, wrap_assertion
from leakguard.runtime.harness.comparison import Comparison, compare

if TYPE_CHECKING:
    from leakguard.runtime.audit import Audit

MAX_OPTIMISM = 0.02


@wrap_assertion
def assert_low_optimism(
    estimator: Any, X: Any, y: Any, *, max_optimism: float = MAX_OPTIMISM, **options: Any
) -> Comparison:
    """Assert that fitting the steps on all rows inflates the score by at most `max_optimism`.

    The bound is in the metric's units. `options` are passed to `leakguard.compare`.
    """
    __tracebackhide__ = True
    if not max_optimism >= 0:
        raise ValueError(f"max_optimism must be at least 0, not {max_optimism!r}")
    result = compare(estimator, X, y, **{"progress": False, **options})
    if result.optimism > max_optimism:
        raise_failures(
            f"optimism is {result.optimism:+.3f}, above the bound of {max_optimism:g}", str(result)
        )
    return result


@wrap_assertion
def assert_audit_passes(
    path: str | PathLike[str],
    args: Sequence[str] = (),
    *,
    max_optimism: float = MAX_OPTIMISM,
    **options: Any,
) -> "Audit":  # noqa: UP037 (`inspect.signature` would evaluate an unquoted name)
    """Assert that no reported score clearly exceeds its honest score by over `max_optimism`.

    This runs the script at `path` many times. A script that cannot be audited also fails. `options`
    are passed to `leakguard.audit`.
    """
    __tracebackhide__ = True
    from leakguard.runtime.audit import audit  # It loads libcst, which nothing else here needs.

    result = audit(path, args, max_optimism=max_optimism, **{"progress": False, **options})
    if not result.passed:
        raise_failures(str(result))
    return result
