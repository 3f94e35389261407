"""Programs that are linked by files, or called by frameworks that read configuration."""

from pathlib import Path
from textwrap import indent

import pytest

from leakguard import lint
from leakguard.reporters.formats import render_report

HEADER = """import argparse, os, sys, joblib, pandas as pd, yaml
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
"""
OVERSAMPLE = "rows = pd.concat([rows, rows[rows.y == 1].sample(frac=3, replace=True)])\n"
SPLIT = f'rows = pd.read_csv("data/all.csv")\n{OVERSAMPLE}train, test = train_test_split(rows)\n'
FIT = 'model = Ridge().fit(train.drop(columns="y"), train.y)\n'
SCORE = 'print(model.score(test.drop(columns="y"), test.y))\n'
STAGES = {
    "prepare.py": SPLIT + 'train.to_csv("data/a.csv")\ntest.to_csv("data/b.csv")\n',
    "train.py": 'train = pd.read_csv("data/a.csv")\n' + FIT + 'joblib.dump(model, "m.pkl")\n',
    "evaluate.py": 'test = pd.read_csv("data/b.csv")\nmodel = joblib.load("m.pkl")\n' + SCORE,
}
PARSER = """parser = argparse.ArgumentParser()
parser.add_argument('-a', dest='a')
parser.add_argument('-b')
args = parser.parse_args()
"""
CONFIG = 'config = yaml.safe_load(open("params.yaml"))\n'


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(HEADER + text if name.endswith(".py") else text, encoding="utf-8")


def check_paths(*paths, cache=False):
    report = lint.lint(paths or ["."], lint.Options(cache=cache, jobs=1))
    assert not report.errors
    return [finding.code for finding in report.findings], {item.status for item in report.verdicts}


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LEAKGUARD_CACHE_DIR", raising=False)
    (tmp_path / ".git").mkdir()


@pytest.mark.parametrize("path", [".", *STAGES])
def test_each_stage_gives_the_finding_with_the_whole_trail(path):
    write_files(STAGES)
    (finding,) = lint.lint([path], lint.Options(cache=False)).findings
    assert finding.code == "LG302"
    assert {step.location.path for step in finding.trail} == set(STAGES)


def test_audit_hint_is_omitted_for_finding_that_spans_programs():
    write_files(STAGES)
    assert "measure it" not in render_report(lint.lint(["."], lint.Options(cache=False)), "text")
    write_files({"single.py": SPLIT + FIT + SCORE})
    text = render_report(lint.lint(["single.py"], lint.Options(cache=False)), "text")
    assert "measure it: leakguard audit single.py" in text


def test_cache_follows_added_edited_and_deleted_writers():
    write_files({name: STAGES[name] for name in ("train.py", "evaluate.py")})
    assert check_paths("evaluate.py", cache=True) == ([], {"clean"})
    write_files(STAGES)
    assert check_paths("evaluate.py", cache=True) == (["LG302"], {"leaky"})
    for _ in range(2):
        assert check_paths("prepare.py", cache=True)[0] == ["LG302"]
    write_files({"prepare.py": STAGES["prepare.py"].replace(OVERSAMPLE, "")})
    assert check_paths("evaluate.py", cache=True) == ([], {"clean"})
    Path("train.py").unlink()
    assert check_paths("evaluate.py", cache=True) == ([], {"unfollowed"})


@pytest.mark.parametrize("file_name", ["a.csv", "b.csv"])
def test_two_writers_of_one_path_are_unfollowed(file_name):
    write_files({**STAGES, "other.py": f'pd.read_csv("x.csv").to_csv("data/{file_name}")\n'})
    assert check_paths() == ([], {"unfollowed"})


@pytest.mark.parametrize(
    ("statement", "status"),
    [
        ("for line in sys.stdin: write_line(file)", "unfollowed"),
        ("file.write(download())", "clean"),
    ],
)
def test_text_file_with_unknown_contents(statement, status):
    write_files({**STAGES, "prepare.py": f'file = open("data/a.csv", "w")\n{statement}\n'})
    assert check_paths() == ([], {status})


def test_nearest_writer_is_used():
    write_files({f"new/{name}": text.replace(OVERSAMPLE, "") for name, text in STAGES.items()})
    write_files({f"old/{name}": text for name, text in STAGES.items()})
    assert check_paths("new/evaluate.py") == ([], {"clean"})
    assert check_paths("old/evaluate.py")[0] == ["LG302"]


def test_uncalled_functions_of_one_file_are_stages():
    tasks = "".join(
        f"def {name.removesuffix('.py')}(**context):\n{indent(code, '  ')}"
        for name, code in STAGES.items()
    )
    write_files({"dag.py": tasks})
    assert check_paths() == (["LG302"], {"leaky"})
    write_files({"dag.py": tasks.replace(OVERSAMPLE, "pass\n")})
    assert check_paths() == ([], {"clean"})


def test_commands_of_one_file_share_an_unknown_directory():
    bodies = (
        SPLIT + 'train.to_csv(f"{root}/a.csv")\ntest.to_csv(f"{root}/b.csv")\n',
        'train, test = pd.read_csv(f"{root}/a.csv"), pd.read_csv(f"{root}/b.csv")\n' + FIT + SCORE,
    )
    commands = "".join(
        f"@click.command()\n@click.argument('root')\ndef run_{index}(root):\n{indent(body, '  ')}"
        for index, body in enumerate(bodies)
    )
    write_files({"cli.py": "import click\n" + commands})
    assert check_paths()[0] == ["LG302"]


def test_fire_default_is_one_possible_value():
    body = SPLIT.replace(OVERSAMPLE, f"if balance: {OVERSAMPLE}") + FIT + SCORE
    write_files(
        {"cli.py": f"import fire\ndef run(balance=False):\n{indent(body, '  ')}fire.Fire(run)"}
    )
    assert check_paths()[0] == ["LG302"]


@pytest.mark.parametrize(("key", "expected"), [("test", ["LG403"]), ("val", [])])
def test_hydra_sweep_selects_by_the_returned_score(key, expected):
    scores = "".join(
        f"  {name} = pd.read_csv('{name}.csv')\n"
        f"  scores['{name}'] = model.score({name}.x, {name}.y)\n"
        for name in ("val", "test")
    )
    write_files(
        {
            "conf/main.yaml": "defaults:\n  - override hydra/sweeper: optuna\n",
            "main.py": "import hydra\n@hydra.main('conf', 'main')\ndef run(config):\n"
            f"  train, scores = pd.read_csv('train.csv'), {{}}\n  {FIT}{scores}"
            f"  print(scores)\n  return scores['{key}']\n",
        }
    )
    assert check_paths()[0] == expected


def test_programs_that_read_each_other_terminate():
    write_files({**STAGES, "refill.py": 'pd.read_csv("data/a.csv").to_csv("data/all.csv")\n'})
    assert check_paths()[0] == ["LG302"]


@pytest.mark.parametrize(
    ("prelude", "written", "read", "files"),
    [
        (
            PARSER,
            ("args.a", "args.b"),
            ("args.b", "args.a"),
            {
                "params.yaml": "paths: {fit: x/one.csv}\n",
                "dvc.yaml": "stages:\n  p:\n    cmd: python prepare.py -a ${paths.fit} -b two.csv\n"
                "  t:\n    cmd: >-\n      python train.py -b x/one.csv\n      -a two.csv\n",
            },
        ),
        (
            "",
            ("sys.argv[1]", "sys.argv[2]"),
            ("sys.argv[2]", "sys.argv[1]"),
            {
                "Makefile": "D = out\nall:\n\tpython prepare.py $(D)/p.csv $(D)/q.csv\n"
                "\tpython train.py out/q.csv \\\n out/p.csv\n"
            },
        ),
        (
            CONFIG,
            ("config['one']['left']", "config['one'].get('right')"),
            ("config['two']['first']", "config['two']['second']"),
            {
                "params.yaml": "one: {left: p.csv, right: q.csv}\n"
                "two: {first: p.csv, second: q.csv}\n"
            },
        ),
        (
            "import paths\n",
            ("paths.LEFT", "paths.RIGHT"),
            ("paths.LEFT", "paths.RIGHT"),
            {
                "paths.py": "ROOT = os.path.dirname(__file__)\n"
                "LEFT, RIGHT = ROOT + '/p.csv', f'{ROOT}/q.csv'\n"
            },
        ),
    ],
    ids=["dvc", "make", "yaml", "constants"],
)
def test_paths_come_from_commands_and_configuration(prelude, written, read, files):
    prepare = prelude + SPLIT + "train.to_csv({})\ntest.to_csv({})\n".format(*written)
    train = (
        prelude + "train = pd.read_csv({})\ntest = pd.read_csv({})\n".format(*read) + FIT + SCORE
    )
    write_files({**files, "prepare.py": prepare, "train.py": train})
    assert check_paths("prepare.py")[0] == check_paths("train.py")[0] == ["LG302"]
    write_files({"prepare.py": prepare.replace(OVERSAMPLE, "")})
    assert check_paths() == ([], {"clean"})


@pytest.mark.parametrize(
    "text", ["a: [", "&a {x: *a}", "- 1", "a: ${a}/${a}", "a: !!python/name:os.x"]
)
def test_malformed_configuration_is_unknown(text):
    program = CONFIG + "train, test = train_test_split(pd.read_csv(config['a']))\n" + FIT + SCORE
    write_files({"params.yaml": text, "train.py": program})
    assert check_paths() == ([], {"clean"})


def test_hydra_composes_the_target_and_tracks_its_configuration():
    write_files(
        {
            "conf/main.yaml": "defaults:\n  - data: safe\n  - experiment: null\n  - _self_\n"
            "model: {_target_: sklearn.linear_model.Ridge, _partial_: true}\n",
            "conf/data/safe.yaml": "_target_: loaders.Safe\n",
            "conf/data/balanced.yaml": "_target_: loaders.Balanced\n",
            "conf/experiment/e.yaml": "# @package _global_\n"
            "defaults:\n  - override /data: balanced\n",
            "loaders.py": "class Safe:\n  def load(self): return pd.read_csv('all.csv')\n"
            f"class Balanced(Safe):\n  def load(self):\n    rows = super().load()\n"
            f"    {OVERSAMPLE}    return rows\n",
            "main.py": "import hydra\n@hydra.main('conf', 'main')\ndef run(config):\n"
            "  train, test = train_test_split(hydra.utils.instantiate(config.data).load())\n"
            f"  {FIT.replace('Ridge', 'hydra.utils.instantiate(config.model)')}  {SCORE}run()\n",
        }
    )
    assert check_paths(cache=True) == ([], {"clean"})
    config = Path("conf/main.yaml")
    config.write_text(config.read_text().replace("null", "e"))
    assert check_paths(cache=True)[0] == check_paths("loaders.py")[0] == ["LG302"]
