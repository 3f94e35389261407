"""Controls the splits that an estimator makes internally, as `LassoCV` and `RFECV` do."""

from typing import Any

from sklearn.base import is_classifier

from leakguard.runtime.base.errors import HarnessError
from leakguard.runtime.base.estimators import is_search
from leakguard.runtime.data.dataset import Dataset
from leakguard.runtime.harness.engine.sklearn_names import get_sklearn_class_name
from leakguard.runtime.harness.engine.splitting import GROUP_SPLITTERS, create_split_scheme

_AUTO_EARLY_STOPPING_THRESHOLD = 10_000
_ROW_PRESERVING_WRAPPERS = (
    "Pipeline",
    "FeatureUnion",
    "ColumnTransformer",
    "TransformedTargetRegressor",
    "VotingClassifier",
    "VotingRegressor",
    "RFE",
    "SelectFromModel",
    "OneVsRestClassifier",
    "MultiOutputClassifier",
    "MultiOutputRegressor",
)


def has_internal_validation(model: Any, row_count: int) -> bool:
    """Return whether `model` or a nested estimator holds out its own rows for early stopping."""
    parameter_values = model.get_params(deep=True).values() if hasattr(model, "get_params") else ()
    for component in (model, *parameter_values):
        if getattr(component, "validation_fraction", None) is not None:
            early_stopping = getattr(
                component, "early_stopping", getattr(component, "n_iter_no_change", None)
            )
            if (
                row_count > _AUTO_EARLY_STOPPING_THRESHOLD
                if early_stopping == "auto"
                else early_stopping
            ):
                return True
    return False


def precompute_inner_folds(model: Any, dataset: Dataset, seed: int) -> None:
    """Replace `cv` parameters in `model` with explicit folds of `dataset`.

    This applies to a search's `cv`, to a group splitter, and to every `cv` on a bootstrap sample.
    """
    if not hasattr(model, "get_params"):
        return
    parameters = {"": model, **model.get_params(deep=True)}
    for name, cv in parameters.items():
        *path, parameter = name.split("__")
        if parameter != "cv" or isinstance(cv, str):
            continue
        *containers, owner = (parameters["__".join(path[:depth])] for depth in range(len(path) + 1))
        if (
            dataset.original_indices is None
            and not is_search(owner)
            and not isinstance(cv, GROUP_SPLITTERS)
        ):
            continue
        if all(
            get_sklearn_class_name(container) in _ROW_PRESERVING_WRAPPERS
            for container in containers
        ):
            owner.cv = list(
                create_split_scheme(
                    cv, dataset, is_classification=is_classifier(owner), seed=seed
                ).folds
            )
        elif dataset.original_indices is not None:
            raise HarnessError(
                f"{type(owner).__name__} splits rows inside {type(model).__name__}, where copies "
                "of one row cannot be kept together: use k-fold cross-validation instead"
            )
