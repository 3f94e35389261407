"""A session gives the same reports as separate runs, whatever changes between them."""

import random
from pathlib import Path

import pytest

from leakguard.lint import Options, lint
from leakguard.lint.session import LintSession

SCALE = "def scale(df):\n    return (df - df.mean()) / df.std()\n"
READ = 'import pandas as pd\ndf = pd.read_csv("{}.csv")\n'
EVALUATE = """\
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
print(cross_val_score(Ridge(), df.drop(columns="y"), df["y"]))
"""
IMPORT = "from features import scale\ndf = scale(df)\n"
VERSIONS = {
    "features.py": [SCALE, "def scale(df):\n    return df\n", "from base import scale\n", None],
    "base.py": [SCALE, None],
    "prepare.py": [
        READ.format("raw") + IMPORT + 'df.to_csv("prepared.csv")\n',
        READ.format("raw") + IMPORT + 'df.to_csv("other.csv")\n',
        READ.format("raw") + 'df.to_csv("prepared.csv")\n',
    ],
    "train.py": [
        READ.format("prepared") + EVALUATE,
        READ.format("other") + EVALUATE,
        READ.format("raw") + IMPORT + EVALUATE,
    ],
    "pyproject.toml": ["", '[tool.leakguard]\nexclude = ["prepare.py"]\n'],
}


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LEAKGUARD_CACHE_DIR", raising=False)
    for name, versions in VERSIONS.items():
        Path(name).write_text(versions[0])


def test_random_edits_give_the_reports_of_separate_runs():
    generator, session, sources, finding_counts = random.Random(0), LintSession(), {}, set()
    for _ in range(40):
        (name,) = generator.choices(list(VERSIONS), [2, 1, 4, 4, 1])
        path, text = Path(name), generator.choice(VERSIONS[name])
        sources.pop(path, None)
        if text is None:
            path.unlink(missing_ok=True)
        elif path.suffix == ".py" and generator.random() < 0.5:
            sources[path] = text.encode()
        else:
            path.write_text(text)
        paths = generator.sample(["features.py", "prepare.py", "train.py"], 1)
        with session.reuse_state():
            report = lint(paths, sources=sources)
        assert report == lint(paths, Options(cache=False), sources=sources)
        finding_counts.add(len(report.findings))
    assert len(finding_counts) > 1
    assert not Path(".leakguard_cache").exists()


def test_report_dependents_includes_findings_that_do_not_involve_the_requested_file():
    Path("train.py").write_text(
        READ.format("raw") + "import features\ndf = df - df.mean()\n" + EVALUATE
    )
    assert lint(["features.py"]).findings == ()
    report = lint(["features.py"], Options(report_dependents=True))
    assert [finding.place.path for finding in report.findings] == ["train.py"]
