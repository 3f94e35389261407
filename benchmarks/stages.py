"""Times `check` on projects whose stages are linked by files, as ratios of CPU time.

Run: python benchmarks/stages.py
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

HEADER = """import joblib
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
"""
STAGES = {
    "prepare": 'train, test = train_test_split(pd.read_csv("data/{0}/raw.csv"))\n'
    'train.to_csv("data/{0}/train.csv")\ntest.to_csv("data/{0}/test.csv")\n',
    "clean": 'pd.read_csv("data/{0}/train.csv").dropna().to_csv("data/{0}/clean.csv")\n',
    "train": 'rows = pd.read_csv("data/{0}/clean.csv")\n'
    'joblib.dump(Ridge().fit(rows.drop(columns="y"), rows.y), "models/{0}.pkl")\n',
    "evaluate": 'rows = pd.read_csv("data/{0}/test.csv")\n'
    'print(joblib.load("models/{0}.pkl").score(rows.drop(columns="y"), rows.y))\n',
}


def create_project(directory: Path, file_count: int) -> Path:
    (directory / ".git").mkdir(parents=True)
    for index in range(file_count):
        name, template = list(STAGES.items())[index % len(STAGES)]
        pipeline = index // len(STAGES)
        (directory / f"{name}_{pipeline}.py").write_text(HEADER + template.format(f"p{pipeline}"))
    return directory


def measure_cpu_seconds(directory: Path, *arguments: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "leakguard", "check", "--jobs", "1", *arguments]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        single, small, large = (create_project(Path(root, str(n)), n) for n in (1, 100, 1000))
        alone = min(measure_cpu_seconds(single, "--no-cache") for _ in range(3))
        cold = [measure_cpu_seconds(project, ".") for project in (small, large)]
        print(f"1,000 files against 100: {cold[1] / cold[0]:.1f}x")
        for name in STAGES:
            path = large / f"{name}_7.py"
            path.write_text(path.read_text() + "# edited\n")
            ratio = measure_cpu_seconds(large, path.name) / alone
            print(f"{path.name}, edited, of 1,000 against one file alone: {ratio:.1f}x")


if __name__ == "__main__":
    main()
