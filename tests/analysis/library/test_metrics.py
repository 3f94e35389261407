"""The reason that is given for a score whose predictions cannot be resolved."""

import pytest

from leakguard.analysis.driver import analyse_program
from leakguard.catalog import Catalog
from leakguard.project import ModuleLoader

PREAMBLE = """\
import inhouse
import pandas as pd
from sklearn.metrics import accuracy_score
from torch.nn import MSELoss
df = pd.read_csv("data.csv")
"""
OPAQUE_CALL = "the result of `inhouse.run` (line 6) is unknown"
NO_MODEL = "no scored value is the output of a recognised model"


@pytest.mark.parametrize(
    ("score", "subject", "cause"),
    [
        (
            "accuracy_score(df.y, inhouse.run(df))",
            "the predictions passed to `accuracy_score`",
            OPAQUE_CALL,
        ),
        ("accuracy_score(df.y, df.stored)", "the predictions passed to `accuracy_score`", NO_MODEL),
        ("MSELoss()(df.stored, df.y)", "the predictions", NO_MODEL),
    ],
    ids=["unknown_call", "stored_column", "metric_object"],
)
def test_unresolved_predictions_reason_names_metric_and_cause(score, subject, cause, tmp_path):
    path = tmp_path / "main.py"
    path.write_text(f"{PREAMBLE}print({score})\n", encoding="utf-8")
    loader = ModuleLoader(tmp_path)
    (verdict,) = analyse_program(loader.load_file(path), loader, Catalog()).verdicts
    assert (verdict.status, verdict.reason) == ("unfollowed", f"cannot resolve {subject}: {cause}")
