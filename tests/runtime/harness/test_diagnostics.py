"""Out-of-fold predictions, the paired test, the final model, feature stability and BCa."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Lasso, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leakguard import HarnessError, bootstrap, k_fold, nested_cv, paired_test
from leakguard.runtime.harness.feature_stability import FeatureStability

X, y = make_classification(60, 6, n_informative=3, flip_y=0.2, random_state=0)


def create_axes():
    return Figure().add_subplot()


def test_predictions_match_cross_val_predict():
    model, labels = make_pipeline(StandardScaler(), GaussianNB()), np.array(["no", "yes"])[y]
    result = k_fold(model, X, labels)
    frame = result.predictions.to_frame()
    probabilities = cross_val_predict(model, X, labels, cv=result.folds, method="predict_proba")
    assert frame.y_pred.tolist() == cross_val_predict(model, X, labels, cv=result.folds).tolist()
    assert frame.probability_yes.tolist() == probabilities[:, 1].tolist()
    assert frame.y_true.tolist() == labels.tolist()
    assert frame.row[frame.fold == 2].tolist() == result.folds[2].test.tolist()


def test_class_that_a_fold_does_not_train_on_has_probability_zero():
    predictions = k_fold(GaussianNB(), X, np.arange(60) // 20, cv=KFold(3)).predictions
    assert not predictions.probabilities[range(60), predictions.y_true].any()
    np.testing.assert_allclose(predictions.probabilities.sum(axis=1), 1)


def test_estimator_without_predict_has_no_predictions():
    assert k_fold(PCA(2), X).predictions is None


def test_pooled_plots_show_sklearn_values():
    predictions = k_fold(RidgeClassifier(), X, y).predictions
    roc_axes = predictions.plot_roc(create_axes())
    expected_auc = metrics.roc_auc_score(y, predictions.decision_scores)
    assert roc_axes.lines[1].get_label() == f"class 1: AUC {expected_auc:.3f}"
    confusion_axes = predictions.plot_confusion(create_axes())
    expected_counts = metrics.confusion_matrix(y, predictions.y_pred).ravel().tolist()
    assert [int(text.get_text()) for text in confusion_axes.texts] == expected_counts
    with pytest.raises(HarnessError, match="predict_proba"):
        predictions.plot_calibration()


def test_calibration_of_one_neighbour_shows_precision():
    predictions = k_fold(KNeighborsClassifier(1), X, y).predictions
    curve = predictions.plot_calibration(create_axes()).lines[1]
    precision = metrics.precision_score(y, predictions.y_pred)
    assert curve.get_xydata()[-1].tolist() == pytest.approx([1, precision])


def test_plot_has_title_of_summary():
    axes = k_fold(GaussianNB(), X, y).plot(create_axes())
    assert axes.get_title("left") == "Estimate from 5 stratified folds"


def test_paired_test_matches_corrected_t_test():
    result = paired_test(GaussianNB(), KNeighborsClassifier(1), X, y, scoring="roc_auc")
    first, second = (
        k_fold(model, X, y, scoring="roc_auc", cv=result.first.folds).fold_scores
        for model in (GaussianNB(), KNeighborsClassifier(1))
    )
    statistic = np.mean(first - second) / np.sqrt((1 / 5 + 1 / 4) * np.var(first - second, ddof=1))
    assert result.p_value == pytest.approx(2 * stats.t.sf(abs(statistic), 4))
    assert (result.interval[0] < 0 < result.interval[1]) == (result.p_value > 0.05)
    assert result.to_frame().difference.tolist() == (first - second).tolist()


def test_paired_test_of_equal_procedures_and_different_metrics():
    assert paired_test(GaussianNB(), GaussianNB(), X, y).p_value == 1
    with pytest.raises(HarnessError, match="accuracy and the second by r2"):
        paired_test(GaussianNB(), Ridge(), X, y)


def test_final_model_and_selected_features_match_sklearn():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    pipeline = make_pipeline(StandardScaler(), SelectKBest(), GaussianNB())
    search = GridSearchCV(pipeline, {"selectkbest__k": [1, 3]}, cv=2)
    result = nested_cv(search, frame, y, cv=3, refit=True)
    np.testing.assert_array_equal(
        result.model.predict_proba(frame), search.fit(frame, y).predict_proba(frame)
    )
    for (train, _), names in zip(result.folds, result.features.selected, strict=True):
        fitted = search.fit(frame.iloc[train], y[train]).best_estimator_
        assert names == tuple(fitted[:-1].get_feature_names_out())


def test_l1_penalty_selects_features_and_l2_does_not(rng):
    features = rng.normal(size=(60, 5))
    lasso, ridge = (
        nested_cv(GridSearchCV(model, {"alpha": [0.5]}, cv=2), features, 2 * features[:, 3], cv=2)
        for model in (Lasso(), Ridge())
    )
    assert (lasso.features.frequencies, lasso.features.stability) == ({"x3": 1}, 1)
    assert ridge.features is None


def test_stability_of_equal_sized_selections_is_kuncheva_index():
    stability = FeatureStability((("a", "b", "c"), ("a", "b", "d")), 10).stability
    assert stability == pytest.approx((2 * 10 - 3**2) / (3 * (10 - 3)))


def test_bca_interval_matches_formula(rng):
    values = rng.exponential(size=30)
    result = bootstrap(np.mean, values, resamples=200, confidence_level=0.9, method="bca")
    deviations = values - values.mean()
    acceleration = (deviations**3).sum() / (6 * (deviations**2).sum() ** 1.5)
    bias = stats.norm.ppf(np.mean(result.replicates < values.mean()))
    quantiles = bias + stats.norm.ppf([0.05, 0.95])
    levels = stats.norm.cdf(bias + quantiles / (1 - acceleration * quantiles))
    assert result.interval == pytest.approx(tuple(np.quantile(result.replicates, levels)))
    assert "90% BCa interval" in repr(result)


def test_bca_interval_of_vector_equals_that_of_each_component(rng):
    values, options = rng.exponential(size=30), {"resamples": 100, "method": "bca"}
    frame = bootstrap(lambda x: [x.mean(), x.std(), 1], values, **options).to_frame()
    assert frame.interval_low[1] == pytest.approx(bootstrap(np.std, values, **options).interval[0])
    assert frame.interval_high[2] == 1


def test_confidence_level_sets_percentiles(rng):
    result = bootstrap(np.mean, rng.normal(size=30), resamples=100, confidence_level=0.5)
    assert result.interval == tuple(np.quantile(result.replicates, [0.25, 0.75]))
