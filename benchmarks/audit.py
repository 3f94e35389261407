"""Measures the CPU time of `audit` in runs of the script, or with `--idioms` its accuracy."""

import os
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from contextlib import chdir
from pathlib import Path

import leakguard

IDIOMS_PATH = Path(__file__).parents[1] / "tests/runtime/audit/idioms.toml"
TOLERANCE = 0.08
SCRIPT = """
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import train_test_split

X, y = make_classification({rows}, {columns}, random_state=0)
X = SelectKBest(k=15).fit_transform(X, y)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
model = HistGradientBoostingClassifier(early_stopping=False).fit(X_train, y_train)
print(model.score(X_test, y_test))
"""


def measure_cpu_seconds(*command):
    before = os.times()
    process = subprocess.run(
        [sys.executable, *command], capture_output=True, text=True, check=False
    )
    assert process.returncode < 2, process.stdout + process.stderr
    return sum(os.times()[2:4]) - sum(before[2:4])


def benchmark_cost():
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    for row_count, column_count in ((200, 2000), (100_000, 30)):
        Path("train.py").write_text(SCRIPT.format(rows=row_count, columns=column_count))
        script_seconds = measure_cpu_seconds("train.py")
        audit_seconds = measure_cpu_seconds("-m", "leakguard", "audit", "train.py")
        ratio = audit_seconds / script_seconds
        print(f"{row_count:>7,} x {column_count:<5} {ratio:5.1f} runs of {script_seconds:.1f} s")


def classify_result(result, idiom):
    if not result.estimates:
        return "refused" if "honest" in idiom else "right"
    estimate = result.estimates[-1]
    is_close = "honest" in idiom and abs(estimate.honest - idiom["honest"]) <= TOLERANCE
    return "right" if is_close and not (idiom.get("clean") and estimate.causes) else "wrong"


def benchmark_accuracy():
    document, counts = tomllib.loads(IDIOMS_PATH.read_text()), Counter()
    exec(document["data"], {})
    for name, idiom in document["scripts"].items():
        Path("script.py").write_text(document["prelude"] + idiom["code"])
        classification = classify_result(leakguard.audit("script.py", folds=3, repeats=1), idiom)
        counts[classification] += 1
        print(f"{name}: {classification}", flush=True)
    print(", ".join(f"{counts[key]} {key}" for key in ("right", "refused", "wrong")))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        benchmark_accuracy() if "--idioms" in sys.argv else benchmark_cost()
