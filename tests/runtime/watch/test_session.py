"""The watch changes no result, retains no data, and reports the calls that it cannot observe."""

import builtins
import gc
import pickle
import subprocess
import sys
import textwrap
import tracemalloc
import weakref

import joblib
import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_classifiers_train

import leakguard
from leakguard.lint import ConfigError
from leakguard.testing import LeakError, NothingWatchedWarning


def get_patchable_state():
    classes = [*GridSearchCV.__mro__, *LogisticRegression.__mro__, *KFold.__mro__, joblib.Parallel]
    methods = {
        (cls, name): value
        for cls in classes
        for name, value in vars(cls).items()
        if name != "__slotnames__"
    }
    cells = [
        cell.cell_contents
        for function in (accuracy_score, cross_val_score)
        for cell in function.__closure__
    ]
    return methods, cells, vars(Pipeline)["predict"].fn, builtins.__build_class__


def test_patches_are_removed_after_exception():
    before = get_patchable_state()
    with pytest.raises(KeyError), leakguard.watch():
        assert get_patchable_state() != before

        class LateEstimator(BaseEstimator):
            def fit(self, X, y):
                return self

        assert hasattr(LateEstimator.fit, "__wrapped__")
        raise KeyError
    assert get_patchable_state() == before
    assert not hasattr(LateEstimator.fit, "__wrapped__")


def run_experiment(X, y):
    """Run steps that use numpy's global generator, whose state the watch must not change."""
    np.random.seed(0)
    X_train, X_test, y_train, y_test = train_test_split(X, y)
    model = make_pipeline(StandardScaler(), RandomForestClassifier(3))
    folds = (fold for fold in KFold(3, shuffle=True).split(X))
    search = GridSearchCV(SVC(), {"C": [1, 2]}, cv=2).fit(X_train, y_train)
    linear = LogisticRegression().fit(X_train, y_train)
    return pickle.dumps(
        [
            cross_val_score(model, X, y, cv=folds),
            model.fit(X_train, y_train).predict_proba(X_test),
            (search.best_params_, search.score(X_test, y_test), sorted(vars(search))),
            (linear, hasattr(SVC(), "predict_proba"), hasattr(clone(search), "best_score_")),
            np.random.random(),
        ]
    )


def test_results_are_bit_identical(X, y):
    expected = run_experiment(X, y)
    with leakguard.watch():
        assert run_experiment(X, y) == expected


def test_watch_retains_no_data_or_model(rng):
    X, y = rng.normal(size=(4000, 200)), np.arange(4000) % 2
    with leakguard.watch(raises=False) as watched:
        tracemalloc.start()
        scaled = StandardScaler().fit_transform(X)
        model = GaussianNB().fit(scaled[:3000], y[:3000])
        accuracy_score(y[3000:], model.predict(scaled[3000:]))
        references = [weakref.ref(value) for value in (X, scaled, model)]
        data_bytes = X.nbytes
        del X, scaled, model
        gc.collect()
        retained_bytes, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert [reference() for reference in references] == [None] * 3
    assert retained_bytes < data_bytes / 3
    assert [finding.code for finding in watched.findings] == ["LG201"]


def test_watch_is_independent_of_import_order(tmp_path):
    (tmp_path / "own.py").write_text(
        "class Constant:\n    def fit(self, X, y): return self\n"
        "    def predict(self, X): return X[:, 0] > 0\n"
    )
    script = """
        from sklearn.metrics import accuracy_score as early_metric
        import numpy as np, leakguard
        X, y = np.random.default_rng(0).normal(size=(40, 5)), np.arange(40) % 2
        with leakguard.watch(raises=False) as watched:
            from sklearn.naive_bayes import GaussianNB
            from own import Constant
            early_metric(y, GaussianNB().fit(X, y).predict(X))
            early_metric(y, Constant().fit(X, y).predict(X))
        print([(each.code, each.place.path, each.place.line) for each in watched.findings])
    """
    (tmp_path / "run.py").write_text(textwrap.dedent(script))
    result = subprocess.run(
        [sys.executable, "run.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout == "[('LG301', 'run.py', 8), ('LG301', 'run.py', 9)]\n", result.stderr


def test_build_class_hook_adds_no_frame_for_non_estimators():
    class FrameRecordingMeta(type):
        def __init__(cls, *args):
            cls.defined_in = sys._getframe(1).f_code.co_name

    with leakguard.watch(raises=False):

        class Record(metaclass=FrameRecordingMeta):
            pass

    assert Record.defined_in == "test_build_class_hook_adds_no_frame_for_non_estimators"


def test_leak_error_shows_source_lines(X, y):
    with pytest.raises(LeakError) as raised, leakguard.watch():
        selected = SelectKBest(k=3).fit_transform(X, y)
        cross_val_score(Ridge(), selected, y)
    message = str(raised.value)
    assert "selected = SelectKBest(k=3).fit_transform(X, y)" in message
    assert "`SelectKBest` selects features by the labels of 120 rows" in message
    assert "120 of the 120 rows scored here are among them" in message
    assert message.endswith("leakguard watched 6 fits and 1 evaluation")


@pytest.mark.parametrize(
    "options", [{"ignore": "LG2"}, {"fail_on": "error"}, {"select": ["overlap"]}]
)
def test_options_suppress_leak_error(options, X, y):
    with leakguard.watch(**options) as watched:
        cross_val_score(Ridge(), StandardScaler().fit_transform(X), y)
    assert len(watched.findings) == ("fail_on" in options)


def test_ignore_comment_suppresses_finding(X, y):
    with leakguard.watch() as watched:
        GaussianNB().fit(X, y).score(X, y)  # leakguard: ignore[LG301]
    assert watched.outcome.evaluations == 1


@pytest.mark.parametrize("options", [{"ignore": ["LG999"]}, {"fail_on": "eror"}])
def test_invalid_option_raises_before_block_runs(options):
    with pytest.raises(ConfigError, match="unknown"), leakguard.watch(**options):
        pytest.fail("the block must not run")


def test_warns_when_no_evaluation_is_observed(X, y):
    with pytest.warns(NothingWatchedWarning, match="1 fit and 0 evaluations"), leakguard.watch():
        GaussianNB().fit(X, y)


def test_warns_for_model_fitted_outside_watch(X, y):
    model = GaussianNB().fit(X, y)
    with pytest.warns(NothingWatchedWarning, match="training was not seen"), leakguard.watch():
        model.score(X, y)


def test_warns_for_metric_without_observed_prediction(X, y):
    with pytest.warns(NothingWatchedWarning, match="not come from a `predict`"), leakguard.watch():
        r2_score(y, X[:, 0])


def test_generator_input_is_not_consumed():
    with pytest.warns(NothingWatchedWarning, match="generator"), leakguard.watch():
        assert CountVectorizer().fit_transform(text for text in ["one", "two"]).shape == (2, 2)


def test_user_exception_propagates_unchanged(X, y):
    with pytest.raises(ValueError, match="inconsistent numbers"), leakguard.watch():
        GaussianNB().fit(X, y[:5])


def test_sklearn_estimator_checks_are_ignored():
    with leakguard.watch(raises=False) as watched:
        check_classifiers_train("GaussianNB", GaussianNB())
    assert (watched.findings, watched.outcome.unseen) == ((), ())


def test_catalog_follows_working_directory(X, y, tmp_path, monkeypatch, assert_findings):
    with assert_findings("LG201"):
        cross_val_score(GaussianNB(), StandardScaler().fit_transform(X), y, cv=2)
    (tmp_path / "pyproject.toml").write_text(
        "[[tool.leakguard.calls]]\nmodule = 'sklearn.preprocessing'\n"
        "names = ['StandardScaler']\nkind = 'transformer'\nlearns = 'nothing'\n"
    )
    monkeypatch.chdir(tmp_path)
    with assert_findings():
        cross_val_score(GaussianNB(), StandardScaler().fit_transform(X), y, cv=2)


def test_split_of_list_has_its_parent(binary_dataset, assert_findings):
    rows, labels = (array.tolist() for array in binary_dataset)
    with assert_findings():
        train, test, train_labels, test_labels = train_test_split(rows, labels, random_state=0)
        GaussianNB().fit(train, train_labels).score(test, test_labels)
    with assert_findings("LG301"):
        _, test, _, test_labels = train_test_split(rows, labels, random_state=0)
        GaussianNB().fit(rows, labels).score(test, test_labels)


def test_chance_duplicate_in_precomputed_kernel_is_clean(assert_findings):
    # Rows 101 and 142 of iris are equal, and this split separates them.
    X_train, X_test, y_train, y_test = train_test_split(*load_iris(return_X_y=True), random_state=4)
    with assert_findings():
        model = SVC(kernel="precomputed").fit(X_train @ X_train.T, y_train)
        model.score(X_test @ X_train.T, y_test)


def compute_training_score(X, y):
    return GaussianNB().fit(X, y).score(X, y)


def test_reports_overlap_in_user_threads(X, y, assert_findings):
    with assert_findings("LG301"):
        joblib.Parallel(2, prefer="threads")(
            joblib.delayed(compute_training_score)(X, y) for _ in range(2)
        )


def test_worker_processes_are_checked_or_reported_as_unobserved(X, y):
    with leakguard.watch(raises=False) as watched, joblib.parallel_config("multiprocessing"):
        cross_val_score(Ridge(), SelectKBest(k=3).fit_transform(X, y), y, n_jobs=2)
        joblib.Parallel(2)(joblib.delayed(GaussianNB().fit)(X, y) for _ in range(2))
    assert [finding.code for finding in watched.findings] == ["LG101"]
    (unseen,) = watched.outcome.unseen
    assert "worker processes" in unseen.label
