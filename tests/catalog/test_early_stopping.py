"""`check` reports LG404 for the validation sets that stop training in each library."""

import pytest

from leakguard.lint import Options, lint

SETUP = """
import lightgbm as lgb
import pandas as pd
import xgboost as xgb
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from xgboost.callback import EarlyStopping

X = pd.read_csv("data.csv")
y = X.pop("y")
X_train, X_test, y_train, y_test = train_test_split(X, y)
X_train, X_val, y_train, y_val = train_test_split(X_train, y_train)
"""
# `{X}` and `{y}` stop training. Any other set is the training set, or is only logged.
FITS = {
    "lightgbm_eval_X": """lgb.LGBMRegressor(early_stopping_round=5).fit(
        X_train, y_train, eval_X={X}, eval_y={y})""",
    "lightgbm_eval_X_tuple": """lgb.LGBMRegressor(early_stopping=5).fit(
        X_train, y_train, eval_X=({X}, X_train), eval_y=({y}, y_train))""",
    "lightgbm_first_set": """lgb.train(
        dict(), lgb.Dataset(X_train, y_train), callbacks=[lgb.early_stopping(5)],
        valid_sets=[lgb.Dataset({X}, {y}), lgb.Dataset(X_train, y_train)])""",
    "sklearn_X_val": """HistGradientBoostingRegressor().fit(
        X_train, y_train, X_val={X}, y_val={y})""",
    "xgboost_last_set": """xgb.XGBRegressor(early_stopping_rounds=5).fit(
        X_train, y_train, eval_set=[(X_test, y_test), ({X}, {y})])""",
    "xgboost_data_name": """xgb.train(
        dict(), xgb.DMatrix(X_train, y_train), callbacks=[EarlyStopping(rounds=5, data_name="a")],
        evals=[(xgb.DMatrix({X}, {y}), "a"), (xgb.DMatrix(X_test, y_test), "b")])""",
    "xgboost_default_data_name": """xgb.XGBRegressor(
        callbacks=[EarlyStopping(rounds=5, data_name="validation_0")]).fit(
        X_train, y_train, eval_set=[({X}, {y}), (X_train, y_train)])""",
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
@pytest.mark.parametrize(("subset", "expected_codes"), [("test", ["LG404"]), ("val", [])])
def test_only_stopping_on_test_rows_is_reported(tmp_path, fit, subset, expected_codes):
    call = fit.format(X=f"X_{subset}", y=f"y_{subset}")
    script = tmp_path / "train.py"
    script.write_text(f"{SETUP}model = {call}\nprint(r2_score(y_test, model.predict(X_test)))\n")
    report = lint([str(script)], Options(cache=False))
    assert [finding.code for finding in report.findings] == expected_codes
