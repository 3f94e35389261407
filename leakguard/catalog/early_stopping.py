"""Which arguments of a fit hold validation sets, and which of those sets stop training."""

from collections.abc import Sequence

from leakguard.catalog.entries import Entry

VALIDATION_SET_ARGUMENTS = ("eval_set", "validation_data", "evals", "valid_sets", "eval_dataset")
"""Each holds a data set, a pair `(X, y)` or `(data set, name)`, or a list of these."""
VALIDATION_FEATURE_ARGUMENTS = {"eval_X": "eval_y", "X_val": "y_val"}
"""Each key holds one table of features, or a tuple of them; its value holds their labels."""
STOPPING_PARAMETERS = (
    "early_stopping", "early_stopping_round", "early_stopping_rounds", "n_iter_no_change",
    "od_wait",
)  # fmt: skip
"""A true value for any of these enables early stopping."""


def select_stopping_sets[T](
    entry: Entry | None, sets: Sequence[T], data_name: object = None, names: Sequence[object] = ()
) -> Sequence[T]:
    """Return the validation sets whose scores can stop the model that `entry` describes.

    `data_name` is the parameter of XGBoost's `EarlyStopping`. It selects one of `names`, or
    `validation_<index>` in the scikit-learn interface. The default is the last set.
    """
    if entry and entry.stops_on_every_set:
        return sets
    for index, validation_set in enumerate(sets):
        if data_name and data_name in (f"validation_{index}", *names[index : index + 1]):
            return [validation_set]
    return sets[-1:]
