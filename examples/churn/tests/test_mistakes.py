"""The code here is sound, so the linter passes it. The watch fails it, on what the data shows."""

from pathlib import Path

import pandas as pd
import pytest
from churn.data import FEATURES
from churn.model import build_model, evaluate

EXPORTS = Path(__file__).parent / "exports"

pytestmark = pytest.mark.xfail(raises=pytest.fail.Exception, strict=True, reason="it leaks")


def test_on_an_export_that_repeats_old_customers():
    old, new = pd.read_csv(EXPORTS / "march.csv"), pd.read_csv(EXPORTS / "april.csv")
    model = build_model().fit(old[FEATURES], old["churned"])
    assert model.score(new[FEATURES], new["churned"]) > 0.7


def test_with_a_column_that_is_filled_in_afterwards(customers):
    assert evaluate(customers[[*FEATURES, "final_bill"]], customers["churned"]) > 0.9
