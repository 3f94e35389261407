import re
from pathlib import Path

import pytest

from leakguard.fixes import plan_fixes

IMPORTS = {
    "imblearn.over_sampling": "SMOTE RandomOverSampler",
    "sklearn.compose": "ColumnTransformer",
    "sklearn.decomposition": "PCA",
    "sklearn.feature_extraction.text": "CountVectorizer TfidfVectorizer",
    "sklearn.feature_selection": "SelectKBest VarianceThreshold chi2",
    "sklearn.impute": "SimpleImputer",
    "sklearn.linear_model": "LogisticRegression Ridge",
    "sklearn.manifold": "TSNE",
    "sklearn.metrics": "log_loss r2_score",
    "sklearn.utils": "resample",
    "sklearn.model_selection": "GridSearchCV GroupKFold KFold RandomizedSearchCV cross_val_predict"
    " cross_val_score cross_validate train_test_split validation_curve",
    "sklearn.pipeline": "Pipeline make_pipeline",
    "sklearn.preprocessing": "MinMaxScaler OneHotEncoder PolynomialFeatures StandardScaler scale",
}
ARRAY_SETUP = """
rng = np.random.default_rng(0)
X = rng.exponential(size=(90, 8)) * np.arange(1, 9)
y = (X[:, 0] + rng.normal(size=90) > 1.5).astype(int)
M = "neg_log_loss"
"""
FRAME_SETUP = """
from io import StringIO
table = pd.DataFrame(X, columns=list("abcdefgh")).assign(label=y, town=rng.choice(["n", "s"], 90))
table = table.assign(gappy=table["a"].mask(rng.random(90) < 0.3), words=WORDS)
df = pd.read_csv(StringIO(table.set_axis(rng.permutation(90) + 7).to_csv()), index_col=0)
""".replace("WORDS", '[" ".join(f"w{k}" for k in rng.integers(0, 60, 6)) for _ in y]')


def build_program(body):
    """Return `body`, preceded by only the imports and data setup that it needs."""
    identifiers = set(re.findall(r"\w+", body))
    imports = [
        f"from {module} import {', '.join(used_names)}\n"
        for module, names in IMPORTS.items()
        if (used_names := [name for name in names.split() if name in identifiers])
    ]
    data = ARRAY_SETUP + FRAME_SETUP if "df" in identifiers else ARRAY_SETUP
    return "".join(["import numpy as np\nimport pandas as pd\n", *imports, data, body])


def run_program(code):
    """Execute `code`, and return its `score` and the output printed before the score."""
    printed = []
    namespace = {"__name__": "__main__", "print": lambda *values: printed.append(repr(values))}
    exec(code, namespace)
    return namespace["score"], printed[:-1]


def test_repaired_program_matches_honest_score(repaired_case, run_fix, run_check):
    path, leaky = Path("train.py"), build_program(repaired_case["leaky"] + "print(score)\n")
    path.write_text(leaky)

    if unsafe_reason := repaired_case.get("unsafe"):
        run_fix()
        reasons = plan_fixes(run_check()).declined.values()
        assert any("--unsafe-fixes" in text and unsafe_reason in text for text in reasons), reasons

    plan = run_fix(unsafe=bool(unsafe_reason))

    assert not plan.declined
    assert plan.fixed
    assert not run_check().findings
    assert not run_fix(unsafe=True).edits
    fixed = path.read_text()
    if "imblearn" in leaky:
        pytest.importorskip("imblearn")
    score, printed = run_program(fixed)
    honest_score, _ = run_program(build_program(repaired_case["honest"]))
    tolerance = float(repaired_case.get("tolerance", 1e-9))
    assert score == pytest.approx(honest_score, rel=tolerance), fixed
    assert repaired_case.get("expected_code", "") in fixed
    if not repaired_case.get("leaky_fails"):
        leaky_score, leaky_printed = run_program(leaky)
        assert leaky_score != pytest.approx(honest_score, rel=1e-9)
        assert (printed != leaky_printed) == repaired_case.get("changes_output", False)


def test_incorrect_repair_is_declined_with_reason(declined_case, run_fix):
    path, leaky = Path("train.py"), build_program(declined_case["leaky"] + "print(score)\n")
    path.write_text(leaky)

    plan = run_fix(unsafe=True)

    assert path.read_text() == leaky
    expected_reason = declined_case["reason"]
    assert any(expected_reason in reason for reason in plan.declined.values()), plan.declined
