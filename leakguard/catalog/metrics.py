"""The direction, bounds, chance level and task of each metric."""

import re
from dataclasses import dataclass, replace
from math import inf
from typing import Literal

Task = Literal["classification", "regression", "clustering"]
Support = Literal["rows", "positives", "predicted positives", "classes", "rarest class"]


@dataclass(frozen=True, slots=True)
class MetricProperties:
    task: Task | None = None
    bounds: tuple[float, float] = (-inf, inf)
    greater_is_better: bool = True
    chance: float | None = None
    """The best expected value without information, if it is the same for all labels."""
    is_row_mean: bool = False
    """Whether the metric is the mean of one value for each row."""
    support: Support = "rows"
    """The rows whose count limits its precision. "classes" is a mean of one value per class."""

    @property
    def is_fraction(self) -> bool:
        return self.bounds == (0, 1)

    @property
    def is_loss(self) -> bool:
        """Whether perfect predictions score 0, as they do for a loss or a negated loss."""
        return self.bounds[self.greater_is_better] == 0


_FRACTION = MetricProperties("classification", (0, 1))
_CLASSIFICATION_LOSS = MetricProperties("classification", (0, inf), greater_is_better=False)
_REGRESSION_LOSS = replace(_CLASSIFICATION_LOSS, task="regression")

# Names omit the suffix `_score`. Beside scikit-learn's metrics they include those of statsmodels,
# and `audit`'s names for hand-written ones: `correlation`, `error` and `error rate`.
_METRIC_GROUPS = {
    ("accuracy", "top_k_accuracy"): replace(_FRACTION, is_row_mean=True),
    ("average_precision", "f1", "fbeta", "jaccard", "recall"):
        replace(_FRACTION, support="positives"),
    ("precision",): replace(_FRACTION, support="predicted positives"),
    ("balanced_accuracy",): replace(_FRACTION, support="classes"),
    ("roc_auc",): replace(_FRACTION, chance=0.5, support="rarest class"),
    ("error rate",): replace(_FRACTION, greater_is_better=False, is_row_mean=True),
    ("cohen_kappa", "matthews_corrcoef"):
        MetricProperties("classification", (-1, 1), chance=0.0, support="rarest class"),
    ("d2_brier", "d2_log_loss"): MetricProperties("classification", (-inf, 1), chance=0.0),
    ("brier", "brier_score_loss"): replace(_CLASSIFICATION_LOSS, bounds=(0, 2), is_row_mean=True),
    # `zero_one_loss` can be a count, and `hamming_loss` is often far below an absolute tolerance.
    ("hamming_loss", "hinge_loss", "log_loss", "zero_one_loss"):
        replace(_CLASSIFICATION_LOSS, is_row_mean=True),
    ("negative_likelihood_ratio",): _CLASSIFICATION_LOSS,
    ("positive_likelihood_ratio",): MetricProperties("classification", (0, inf)),
    ("d2_absolute_error", "d2_pinball", "d2_tweedie", "explained_variance", "r2"):
        MetricProperties("regression", (-inf, 1), chance=0.0),
    ("correlation",): MetricProperties("regression", (-1, 1), chance=0.0),
    (
        "mean_absolute_error", "mean_absolute_percentage_error", "mean_gamma_deviance",
        "mean_pinball_loss", "mean_poisson_deviance", "mean_squared_error",
        "mean_squared_log_error", "mean_tweedie_deviance", "meanabs", "mse",
    ): replace(_REGRESSION_LOSS, is_row_mean=True),
    (
        "error", "max_error", "median_absolute_error", "rmse", "root_mean_squared_error",
        "root_mean_squared_log_error",
    ): _REGRESSION_LOSS,
    (
        "completeness", "fowlkes_mallows", "homogeneity", "normalized_mutual_info", "rand",
        "v_measure",
    ): MetricProperties("clustering", (0, 1)),
    ("adjusted_mutual_info",): MetricProperties("clustering", (-inf, 1), chance=0.0),
    ("adjusted_rand",): MetricProperties("clustering", (-0.5, 1), chance=0.0),
    ("mutual_info",): MetricProperties("clustering", (0, inf)),
}  # fmt: skip
_METRICS = {name: metric for names, metric in _METRIC_GROUPS.items() for name in names}

_SCORER_SUFFIXES = re.compile(r"(_score|_macro|_micro|_samples|_weighted|_ovo|_ovr)+$")
_SUPPORT_BY_AVERAGE: dict[str, Support] = {
    "macro": "classes",
    "micro": "rows",
    "samples": "rows",
    "weighted": "rows",
}
_FRACTION_WORDS = re.compile(r"accuracy|f1|fbeta|precision|recall|auc|jaccard|error rate")
_LOSS_WORDS = re.compile(r"err|loss|mse|mae|false|miss|brier|deviance|cross.?entropy|\bf[pn]r\b")


def get_metric(name: str) -> MetricProperties:
    """Return the properties of a metric function, a scorer name or a caption.

    A name that is not listed has no task, and its other properties are inferred from its words.
    """
    key = _SCORER_SUFFIXES.sub("", name.lower())
    metric = _METRICS.get(key.removeprefix("neg_")) or _infer_metric(key)
    if support := _SUPPORT_BY_AVERAGE.get(name.rpartition("_")[2]):
        metric = replace(metric, support=support)
    if not key.startswith("neg_") or metric.greater_is_better:
        return metric
    return replace(metric, bounds=(-metric.bounds[1], 0), greater_is_better=True)


def _infer_metric(text: str) -> MetricProperties:
    is_loss = bool(_LOSS_WORDS.search(text))
    bounds = (0, 1) if _FRACTION_WORDS.search(text) else (0 if is_loss else -inf, inf)
    support: Support = "rows" if re.search("accuracy|error rate", text) else "rarest class"
    return MetricProperties(bounds=bounds, greater_is_better=not is_loss, support=support)
