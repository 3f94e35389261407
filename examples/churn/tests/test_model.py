import pandas as pd
import pytest
from churn.data import FEATURES, split_by_date
from churn.model import build_model, evaluate


@pytest.mark.leakguard
def test_it_predicts_later_customers(customers):
    train, test = split_by_date(customers)
    model = build_model().fit(train[FEATURES], train["churned"])
    assert model.score(test[FEATURES], test["churned"]) > 0.75


def test_shuffled_labels_score_at_chance(customers, leakguard):
    X, y = customers[FEATURES], customers["churned"]
    leakguard.assert_chance_on_shuffled_labels(evaluate, X, y, scoring="roc_auc", runs=10)


def test_noise_scores_at_chance(leakguard):
    def evaluate_noise(X, y):
        return evaluate(pd.DataFrame(X).add_prefix("x").assign(plan="basic"), y)

    leakguard.assert_chance_on_null_data(evaluate_noise, scoring="roc_auc", predictors=200, runs=10)


def test_preprocessing_adds_little_optimism(customers, leakguard):
    leakguard.assert_low_optimism(build_model(), customers[FEATURES], customers["churned"])


def test_the_training_script_reports_an_honest_score(leakguard, pytestconfig):
    leakguard.assert_audit_passes(pytestconfig.rootpath / "train.py", repeats=1)
