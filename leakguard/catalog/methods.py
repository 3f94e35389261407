"""The roles of method and function names. Callers derive other sets with set operations."""

INCREMENTAL_FIT_METHODS = frozenset(
    {"partial_fit", "fit_generator", "train_on_batch", "fit_on_texts"}
)
"""These keep the state of earlier fits."""
FIT_METHODS = INCREMENTAL_FIT_METHODS | {"fit", "adapt"}
FIT_AND_APPLY_METHODS = frozenset({"fit_transform", "fit_predict"})
RESAMPLE_METHODS = frozenset({"fit_resample", "fit_sample"})
LEARNING_METHODS = FIT_METHODS | FIT_AND_APPLY_METHODS | RESAMPLE_METHODS
REFIT_METHODS = LEARNING_METHODS - INCREMENTAL_FIT_METHODS
"""These discard the state of earlier fits."""

TRANSFORM_METHODS = frozenset(
    {"transform", "texts_to_sequences", "texts_to_matrix", "sequences_to_matrix", "score_samples"}
)
SKLEARN_PREDICT_METHODS = frozenset(
    {"predict", "predict_proba", "predict_log_proba", "decision_function"}
)
"""In scikit-learn's API, these return one prediction for each row."""
STAGED_PREDICT_METHODS = frozenset({"staged_predict", "staged_predict_proba"})
"""These return an iterator with the predictions of each boosting iteration."""
FORWARD_METHODS = frozenset({"forward", "__call__"})
"""These predict only if the receiver is a network."""
PREDICT_METHODS = (
    SKLEARN_PREDICT_METHODS
    | STAGED_PREDICT_METHODS
    | FORWARD_METHODS
    | {"predict_classes", "predict_generator", "predict_on_batch"}
)
SCORE_METHODS = frozenset({"score", "evaluate", "evaluate_generator", "test_on_batch"})

PRINT_CALLS = frozenset(
    {"print", "pprint", "display", "echo", "debug", "info", "warning", "critical"}
)
"""These send their arguments to the terminal, a notebook or a log."""
WRITE_CALLS = frozenset({"write", "writerow", "log_metric", "log_metrics"})
FORMAT_CALLS = frozenset({"str", "repr", "format", "__mod__"})
OUTPUT_CALLS = (
    PRINT_CALLS
    | WRITE_CALLS
    | FORMAT_CALLS
    | {"dump", "dumps", "tabulate", "to_csv", "to_json", "to_markdown", "to_string"}
    | {"log", "error"}  # Not in `PRINT_CALLS`: these names also compute, as `numpy.log` does.
)
"""Every call that may output its arguments or convert them to text."""

INSERT_METHODS = frozenset({"append", "extend", "insert"})
ASSIGNMENT_METHODS = frozenset({"__setitem__", "__delitem__", "__setattr__"})
MUTATING_METHODS = (
    INSERT_METHODS
    | ASSIGNMENT_METHODS
    | {"add", "clear", "discard", "pop", "remove", "reverse", "setdefault", "sort", "update"}
    | {"fill", "put", "resize"}
    | {"__iadd__", "__isub__", "__imul__", "__itruediv__", "__ior__"}
)
"""These modify a list, set, dict or array in place."""
MUTATING_FUNCTIONS = frozenset({"copyto", "fill_diagonal", "place", "put", "putmask", "shuffle"})
"""These numpy functions modify their first argument."""
VIEW_CALLS = frozenset(
    {"asarray", "ravel", "reshape", "squeeze", "swapaxes", "to_numpy", "transpose", "view"}
    | {"DataFrame", "as_tensor", "from_numpy"}
)
"""The result of these may share memory with the receiver or the first argument."""


def is_fit_method(name: str) -> bool:
    """Return whether `name` is a listed learning method or a variant such as `fit_regularized`."""
    return name in LEARNING_METHODS or name.startswith("fit")


def is_predict_method(name: str) -> bool:
    """Return whether `name` is a predict method or a variant such as `predict_quantiles`."""
    return name in SKLEARN_PREDICT_METHODS or name.startswith("predict")
