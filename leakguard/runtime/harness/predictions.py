"""Out-of-fold predictions, and the plots that pool them over the folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import auc, confusion_matrix, roc_curve

from leakguard.runtime.base import plots
from leakguard.runtime.base.errors import HarnessError
from leakguard.runtime.base.folds import Fold, Indices, LeaveOneOutFolds
from leakguard.runtime.base.results import ResultSummary
from leakguard.runtime.harness.engine.responses import Responses
from leakguard.runtime.harness.tables import Columns, TabularResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Array = NDArray[Any]

_MAX_CALIBRATION_BINS = 10
_MIN_BIN_SIZE = 10
_MAX_PLOTTED_CLASSES = 20


@dataclass(frozen=True, repr=False, eq=False)
class Predictions(TabularResult):
    """Each test row's prediction, by a model that was not trained on it, in row order.

    A row appears once for each fold that tests it.

    Attributes
    ----------
    row_indices, fold_indices : ndarray
        Zero-based indices into `X` and into the estimate's `folds`.
    y_true, y_pred : ndarray
    classes : ndarray or None
    probabilities : ndarray or None
        One column for each of `classes`.
    decision_scores : ndarray or None
        The `decision_function` of a classifier that has no probabilities.
    """

    row_indices: Indices
    fold_indices: Indices
    y_true: Array | None
    y_pred: Array
    classes: Array | None
    probabilities: Array | None
    decision_scores: Array | None

    def build_columns(self) -> Columns:
        columns: dict[str, Array] = {"row": self.row_indices, "fold": self.fold_indices}
        for name, values, suffixes in (
            ("y_true", self.y_true, None),
            ("y_pred", self.y_pred, None),
            ("probability", self.probabilities, self.classes),
            ("decision_score", self.decision_scores, None),
        ):
            if values is not None and values.ndim == 1:
                columns[name] = values
            elif values is not None:
                names = range(values.shape[1]) if suffixes is None else suffixes
                columns |= {f"{name}_{key}": values[:, index] for index, key in enumerate(names)}
        return columns

    def build_summary(self) -> ResultSummary:
        counts = (len(self.y_pred), len(set(self.row_indices)), len(set(self.fold_indices)))
        table = [("predictions", "rows", "folds"), [f"{count:,}" for count in counts]]
        return ResultSummary("Out-of-fold predictions", [table])

    def draw_plot(self, axes: Axes) -> None:
        if self.classes is not None:
            self.plot_confusion(axes)
        elif self.y_true is not None:
            plots.draw_predicted_values(axes, self.y_true.ravel(), self.y_pred.ravel())
        else:
            raise HarnessError("plotting predictions needs labels: pass y")

    def get_plot_functions(self) -> Sequence[plots.PlotFunction]:
        if self.y_true is None or self.y_true.ndim > 1:
            return []
        if self.classes is None:
            return [self.plot] if self.y_true.dtype.kind in "iuf" else []
        if len(self.classes) > _MAX_PLOTTED_CLASSES:
            return []
        return [
            self.plot_confusion,
            *[self.plot_roc] * bool(self._get_class_scores()),
            *[self.plot_calibration] * (self.probabilities is not None),
        ]

    # Quoted, or `inspect.signature` would evaluate `Axes`, which is not imported at run time.
    def plot_confusion(self, ax: "Axes | None" = None) -> "Axes":  # noqa: UP037
        """Draw the confusion matrix, summed over the folds."""
        if self.classes is None or self.y_true is None or self.y_true.ndim > 1:
            raise HarnessError("a confusion matrix needs a classifier with one label per row")
        labels = np.union1d(self.classes, self.y_true)
        axes = ax or plots.create_axes()
        counts = confusion_matrix(self.y_true, self.y_pred, labels=labels)
        plots.draw_confusion_matrix(axes, counts, list(map(str, labels)))
        return plots.set_title(axes, "Confusion matrix of out-of-fold predictions")

    def plot_roc(self, ax: "Axes | None" = None) -> "Axes":  # noqa: UP037
        """Draw the pooled ROC curve: of the positive class, or of each class against the rest."""
        curves = []
        for label, is_member, scores in self._get_class_scores():
            false_positive_rates, true_positive_rates, _ = roc_curve(is_member, scores)
            area = auc(false_positive_rates, true_positive_rates)
            curves.append((f"{label}: AUC {area:.3f}", false_positive_rates, true_positive_rates))
        if not curves:
            raise HarnessError(
                "a ROC curve needs a classifier with predict_proba, or with one "
                "decision_function value for each class"
            )
        axes = ax or plots.create_axes()
        plots.draw_unit_curves(axes, curves, "false positive rate", "true positive rate")
        return plots.set_title(axes, "ROC curve of out-of-fold predictions")

    def plot_calibration(self, ax: "Axes | None" = None) -> "Axes":  # noqa: UP037
        """Draw each class's observed frequency against its probability, in bins of equal size."""
        from sklearn.calibration import calibration_curve  # It imports `sklearn.svm`.

        if self.probabilities is None:
            raise HarnessError("a calibration curve needs a classifier with predict_proba")
        bin_count = np.clip(len(set(self.row_indices)) // _MIN_BIN_SIZE, 2, _MAX_CALIBRATION_BINS)
        curves = []
        for label, is_member, scores in self._get_class_scores():
            frequencies, probabilities = calibration_curve(
                is_member, scores.clip(0, 1), n_bins=int(bin_count), strategy="quantile"
            )
            curves.append((label, probabilities, frequencies))
        axes = ax or plots.create_axes()
        plots.draw_unit_curves(axes, curves, "predicted probability", "observed frequency", "o")
        return plots.set_title(axes, "Calibration of out-of-fold predictions")

    def _get_class_scores(self) -> list[tuple[str, Array, Array]]:
        """Return the name, row mask and scores of each class, or of the second of two classes."""
        scores = self.decision_scores if self.probabilities is None else self.probabilities
        if scores is None or self.classes is None or self.y_true is None or self.y_true.ndim > 1:
            return []
        classes, columns = self.classes, scores.reshape(len(scores), -1).T
        if len(classes) == 2:
            classes, columns = classes[1:], columns[-1:]
        if len(classes) != len(columns):
            return []
        return [
            (f"class {label}", mask, column)
            for label, column in zip(classes, columns, strict=True)
            if 0 < (mask := self.y_true == label).sum() < len(column)
        ]


def get_test_indices(folds: Sequence[Fold]) -> tuple[Indices, Indices]:
    """Return the test rows of all `folds` in fold order, and the index of the fold of each."""
    if isinstance(folds, LeaveOneOutFolds):
        return np.arange(len(folds)), np.arange(len(folds))
    test_sizes = [len(fold.test) for fold in folds]
    return np.concatenate([fold.test for fold in folds]), np.repeat(range(len(folds)), test_sizes)


def build_predictions(responses: Responses, y: Any, folds: Sequence[Fold]) -> Predictions | None:
    """Return the pooled `responses` of `folds` in row order, or None if they lack `predict`."""
    row_indices, fold_indices = get_test_indices(folds)
    order = np.argsort(row_indices, kind="stable")
    outputs = {
        name: output[order]
        for name, output in responses.outputs.items()
        if len(output) == len(order)
    }
    if "predict" not in outputs:
        return None
    labels = None if y is None or hasattr(y, "toarray") else np.asarray(y)[row_indices[order]]
    return Predictions(
        row_indices[order],
        fold_indices[order],
        None if labels is None else _squeeze_single_column(labels),
        _squeeze_single_column(outputs["predict"]),
        responses.classes,
        outputs.get("predict_proba"),
        outputs.get("decision_function"),
    )


def _squeeze_single_column(values: Array) -> Array:
    return values.ravel() if values.size == len(values) else values
