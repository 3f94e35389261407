import numpy as np
import pytest

from leakguard.catalog.metrics import get_metric
from leakguard.runtime.base.folds import Fold, create_outer_folds
from leakguard.runtime.base.sample_size import compute_effective_sample_size

LABELS = np.repeat([1, 0], [10, 90])
FOLDS = create_outer_folds(100, repeats=3)


@pytest.mark.parametrize(
    ("metric_name", "options", "expected_size"),
    [
        ("accuracy", {}, 100),
        ("f1_micro", {}, 100),
        ("recall", {}, 10),
        ("recall_score", {"positive_label": 0}, 90),
        ("precision", {"predicted_positive_count": 4}, 4),
        ("precision", {}, 10),
        ("roc_auc", {"positive_label": 0}, 10),
        ("balanced_accuracy", {}, 4 / (1 / 10 + 1 / 90)),
        ("f1_macro", {}, 4 / (1 / 10 + 1 / 90)),
        ("accuracy", {"groups": np.arange(100) // 5}, 20),
        ("recall", {"groups": np.arange(100) // 5}, 2),
        ("accuracy", {"weights": np.repeat([9, 1], [10, 90])}, 180**2 / 900),
    ],
)
def test_effective_sample_size_depends_on_metric(metric_name, options, expected_size):
    support = get_metric(metric_name).support
    size = compute_effective_sample_size(support, FOLDS, labels=LABELS, **options)
    assert size == pytest.approx(expected_size)


def test_only_tested_rows_count():
    folds = [Fold(np.arange(7), np.arange(7, 100))]
    assert compute_effective_sample_size("positives", folds, labels=LABELS) == 3
