"""Find data leaks in machine-learning code, and measure what they cost.

Names load on first use, so that the linter and the pytest plugin do not import scikit-learn.
PYTEST_DONT_REWRITE: this may be imported before pytest loads the plugin.
"""

from importlib import import_module

from leakguard.version import __version__ as __version__

TYPE_CHECKING = False  # Importing `typing` would cost more than the rest of this module.
if TYPE_CHECKING:
    from leakguard.runtime.audit import audit as audit
    from leakguard.runtime.base.errors import FoldError as FoldError
    from leakguard.runtime.base.errors import HarnessError as HarnessError
    from leakguard.runtime.harness.comparison import Comparison as Comparison
    from leakguard.runtime.harness.comparison import compare as compare
    from leakguard.runtime.harness.cross_validation import hold_out as hold_out
    from leakguard.runtime.harness.cross_validation import k_fold as k_fold
    from leakguard.runtime.harness.cross_validation import leave_one_out as leave_one_out
    from leakguard.runtime.harness.decomposition import bias_variance as bias_variance
    from leakguard.runtime.harness.decomposition import (
        simulate_bias_variance as simulate_bias_variance,
    )
    from leakguard.runtime.harness.estimates import Estimate as Estimate
    from leakguard.runtime.harness.one_standard_error import (
        one_standard_error as one_standard_error,
    )
    from leakguard.runtime.harness.out_of_bag import bootstrap_error as bootstrap_error
    from leakguard.runtime.harness.paired import paired_test as paired_test
    from leakguard.runtime.harness.permutation import permutation_test as permutation_test
    from leakguard.runtime.harness.resampling import bootstrap as bootstrap
    from leakguard.runtime.harness.tuning import nested_cv as nested_cv
    from leakguard.runtime.harness.tuning import train_validation_test as train_validation_test
    from leakguard.runtime.harness.tuning import validation_curve as validation_curve
    from leakguard.runtime.watch import watch as watch

_EXPORT_MODULES = {
    "audit": "audit",
    "compare": "harness.comparison",
    "Comparison": "harness.comparison",
    "hold_out": "harness.cross_validation",
    "k_fold": "harness.cross_validation",
    "leave_one_out": "harness.cross_validation",
    "bias_variance": "harness.decomposition",
    "simulate_bias_variance": "harness.decomposition",
    "HarnessError": "base.errors",
    "FoldError": "base.errors",
    "Estimate": "harness.estimates",
    "one_standard_error": "harness.one_standard_error",
    "bootstrap_error": "harness.out_of_bag",
    "paired_test": "harness.paired",
    "permutation_test": "harness.permutation",
    "bootstrap": "harness.resampling",
    "nested_cv": "harness.tuning",
    "train_validation_test": "harness.tuning",
    "validation_curve": "harness.tuning",
    "watch": "watch",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> object:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'leakguard' has no attribute {name!r}")
    return getattr(import_module(f"leakguard.runtime.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORT_MODULES})


def load_ipython_extension(shell: object) -> None:
    """The entry point of `%load_ext leakguard`."""
    import_module("leakguard.jupyter").load_extension(shell)


def unload_ipython_extension(shell: object) -> None:
    """The entry point of `%unload_ext leakguard`."""
    import_module("leakguard.jupyter").unload_extension(shell)
