import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris

from leakguard.testing import assert_no_label_proxy


@pytest.fixture
def loans():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 3)), columns=["income", "debt", "age"])
    frame["branch"] = rng.choice(list("abcdef"), 600)
    frame["reference"] = [f"L{number}" for number in range(600)]
    frame["loss"] = frame.debt - frame.income + rng.normal(size=600)
    return frame.assign(default=frame.pop("loss") > 2)


@pytest.mark.parametrize("load_dataset", [load_iris, load_breast_cancer, load_diabetes])
def test_strong_features_are_not_label_proxies(load_dataset):
    assert_no_label_proxy(*load_dataset(return_X_y=True))


@pytest.mark.parametrize(
    "derive_proxy",
    [
        lambda y, rng: y,
        lambda y, rng: y + 0.1 * rng.normal(size=len(y)),
        lambda y, rng: np.where(
            y, rng.choice(["sued", "sold"], len(y)), rng.choice(["paid", "open"], len(y))
        ),
        lambda y, rng: np.where(y, rng.lognormal(size=len(y)), np.nan),
        lambda y, rng: pd.Series(pd.date_range("2024-01-01", periods=len(y))).where(y),
    ],
)
def test_failure_names_proxy_column(derive_proxy, loans):
    assert_no_label_proxy(loans, "default")
    loans["recovery"] = derive_proxy(loans.default, np.random.default_rng(1))
    with pytest.raises(AssertionError, match=r"1 of 6 columns .*\n  column `recovery` "):
        assert_no_label_proxy(loans, "default")
    assert_no_label_proxy(loans, "default", ignore=["recovery"])


def test_failure_names_proxy_of_regression_target():
    X, y = load_diabetes(return_X_y=True)
    with pytest.raises(AssertionError, match=r"column 10 alone predicts the label, with R2 0\.9"):
        assert_no_label_proxy(np.c_[X, y // 25], y)


def test_lower_threshold_reports_strong_feature():
    with pytest.raises(AssertionError, match=r"balanced accuracy 0.9"):
        assert_no_label_proxy(*load_iris(return_X_y=True), threshold=0.9)


@pytest.mark.parametrize(
    ("y", "expected_message"),
    [("defualt", "no column 'defualt'"), ([0, 1], "y has 2"), ([1] * 600, "two different labels")],
)
def test_invalid_labels_raise_value_error(y, expected_message, loans):
    with pytest.raises(ValueError, match=expected_message):
        assert_no_label_proxy(loans, y)
