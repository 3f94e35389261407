"""`fit`, `evaluate` and `predict` of Keras models."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import StandardScaler

import leakguard

pytestmark = pytest.mark.integration


@pytest.fixture
def keras(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    return pytest.importorskip("keras")


@pytest.fixture
def model(keras):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    return model


def score_with_evaluate(model, X, y):
    return model.evaluate(x=X, y=y, verbose=0)


def score_with_metric(model, X, y):
    return accuracy_score(y, model.predict(X, verbose=0) > 0.5)


def score_with_arithmetic(model, X, y):
    return np.mean((model.predict(X, verbose=0).ravel() > 0.5) == y)


@pytest.mark.parametrize("score", [score_with_evaluate, score_with_metric, score_with_arithmetic])
@pytest.mark.parametrize(("row_count", "codes"), [(90, []), (120, ["LG301"])])
def test_scored_rows_are_compared_with_trained_rows(
    score, row_count, codes, model, X, y, assert_findings
):
    with assert_findings(*codes):
        model.fit(X[:row_count], y[:row_count], verbose=0)
        score(model, X[90:], y[90:])


@pytest.mark.parametrize(
    ("monitor", "rows", "codes"),
    [
        ("val_loss", slice(90, 120), ["LG404"]),
        ("val_loss", slice(60, 90), []),
        ("loss", slice(90, 120), []),
    ],
)
def test_early_stopping(monitor, rows, codes, keras, model, X, y, assert_findings):
    with assert_findings(*codes):
        callbacks = [keras.callbacks.EarlyStopping(monitor)]
        model.fit(
            X[:60], y[:60], validation_data=(X[rows], y[rows]), callbacks=callbacks, verbose=0
        )
        score_with_evaluate(model, X[90:], y[90:])


def test_validation_split_is_not_trained_on(model, X, y, assert_findings):
    with assert_findings():
        model.fit(X, y, validation_split=0.25, verbose=0)
        score_with_evaluate(model, X[90:], y[90:])


def test_validation_data_is_evaluation(model, X, y, assert_findings):
    with assert_findings("LG201"):
        X = StandardScaler().fit_transform(X)
        model.fit(X[:90], y[:90], validation_data=(X[90:], y[90:]), verbose=0)


@pytest.mark.parametrize(("is_reset", "codes"), [(True, []), (False, ["LG303"])])
def test_model_reused_across_folds(is_reset, codes, model, X, y, assert_findings):
    weights, halves = model.get_weights(), (slice(60), slice(60, None))
    with assert_findings(*codes):
        for train, test in halves, halves[::-1]:
            if is_reset:
                model.set_weights(weights)
            model.fit(X[train], y[train], verbose=0)
            score_with_evaluate(model, X[test], y[test])


def test_subclass_with_several_inputs(keras, X, y, assert_findings):
    with assert_findings("LG301"):

        class SumModel(keras.Model):
            def __init__(self):
                super().__init__()
                self.dense = keras.layers.Dense(1)

            def call(self, inputs):
                return self.dense(inputs[0] + inputs[1])

            def fit(self, *args):
                return super().fit(*args, verbose=0)

        model = SumModel()
        model.compile("sgd", "mse")
        model.fit([X, X], y)
        score_with_evaluate(model, [X[90:], X[90:]], y[90:])


def test_generator_is_unobserved(model, X, y):
    with leakguard.watch(raises=False) as watched:
        model.fit(((X, y) for _ in range(3)), steps_per_epoch=2, shuffle=False, verbose=0)
    assert ["`generator`" in step.label for step in watched.outcome.unseen] == [True]
