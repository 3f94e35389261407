"""`audit` measures PyTorch, Keras and Polars programs, and column expressions."""

import os
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from leakguard.runtime.audit import audit
from leakguard.runtime.audit.runs.pool import RunPool

pytestmark = pytest.mark.integration

DOCUMENT = tomllib.loads(Path(__file__).with_name("frameworks.toml").read_text())


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """A directory of data files, with one worker pool for all audits so that imports run once."""
    directory, generator = tmp_path_factory.mktemp("frameworks"), np.random.default_rng(0)
    signal = pd.DataFrame(generator.normal(size=(600, 20))).add_prefix("x")
    signal["y"] = (signal.x0 + generator.normal(0, 0.5, 600) > 0).astype(int)
    signal.to_csv(directory / "signal.csv", index=False)
    noise = pd.DataFrame(generator.normal(size=(200, 600)).round(3)).add_prefix("x")
    noise.assign(y=generator.integers(0, 2, 200)).to_csv(directory / "noise.csv", index=False)
    (directory / "prelude.py").write_text(DOCUMENT["prelude"])
    with pytest.MonkeyPatch.context() as patch, RunPool(directory / "prelude.py", None) as pool:
        patch.chdir(directory)
        patch.setenv("KERAS_BACKEND", os.environ.get("KERAS_BACKEND", "torch"))
        run_request = pool.run_request
        patch.setattr(RunPool, "run_request", lambda _, request: run_request(request))
        yield directory


@pytest.mark.parametrize("name", DOCUMENT["scripts"])
def test_script_has_expected_honest_score(data_directory, name):
    script = DOCUMENT["scripts"][name]
    (data_directory / "train.py").write_text(f"from prelude import *\n{script['code']}")
    result = audit("train.py", folds=3, repeats=1, jobs=1)
    assert [(refusal.place.line, refusal.reason) for refusal in result.refusals] == []
    (estimate,) = result.estimates
    assert estimate.honest == pytest.approx(script["honest"], abs=0.08)
    assert bool(estimate.causes) == script.get("is_leaky", False)


def test_column_expression_has_same_honest_score_as_function(data_directory):
    def audit_feature(feature):
        (data_directory / "train.py").write_text(f"""from prelude import *
df = pd.read_csv("signal.csv").assign(group=(pd.col("x0") * 3).round())
df = df.loc[pd.col("x1") > -3].assign(mean={feature})
print(cross_val_score(LogisticRegression(), df[["mean"]], df.y).mean())
""")
        result = audit("train.py", folds=3, repeats=1, jobs=1, independent=True)
        return result.estimates[0].honest

    honest = audit_feature("pd.col('y').groupby(pd.col('group')).transform('mean')")
    assert honest == audit_feature("lambda df: df.y.groupby(df.group).transform('mean')")
    assert honest == pytest.approx(0.85, abs=0.08)
