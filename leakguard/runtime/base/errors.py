"""The harness's exceptions and argument validators."""

from numbers import Integral


class HarnessError(ValueError):
    """No valid estimate can be computed. The message names the cause."""


class FoldError(HarnessError):
    """A fit failed, or a metric is undefined, on one fold."""


def validate_count(name: str, value: object, *, at_least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < at_least:
        raise HarnessError(f"{name} must be an integer of at least {at_least}, not {value!r}")


def validate_fraction(name: str, value: object) -> None:
    if not isinstance(value, float) or not 0 < value < 1:
        raise HarnessError(f"{name} must be a fraction between 0 and 1, not {value!r}")
