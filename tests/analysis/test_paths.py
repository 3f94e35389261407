"""Symbolic paths: a value that is written to one spelling of a path is read from another."""

import pytest

from leakguard.analysis.driver import analyse_program
from leakguard.catalog import Catalog
from leakguard.project import ModuleLoader
from leakguard.project.paths import can_be_same_path, parse_path_pattern

PROGRAM = """
import os, pickle, sys
from pathlib import Path
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
root, first, second = sys.argv[1], int(input()), int(input())
rows = pd.read_csv("rows.csv")
train, test = train_test_split(rows)
pickle.dump(Ridge().fit(train.drop(columns="y"), train.y), open({}, "wb"))
print(pickle.load({}).score(test.drop(columns="y"), test.y))
"""


@pytest.mark.parametrize(
    ("written", "read", "status"),
    [
        ("'out/m.pkl'", "open('./out//m.pkl')", "clean"),
        ("os.path.join(root, 'm.pkl')", "(Path(root) / 'm.pkl').open('rb')", "clean"),
        ("f'{root}/m_3.pkl'", "open('%s/m_%d.pkl' % (root, 3))", "clean"),
        ("'m_003.pkl'", "open('m_{:03d}.{suffix}'.format(3, suffix='pkl'))", "clean"),
        ("f'{root}/m_{first}.pkl'", "open(root + '/m_' + str(second) + '.pkl')", "clean"),
        ("'out/m.pkl'", "open(Path('out/m.txt').with_suffix('.pkl').resolve())", "clean"),
        ("'out/m.pkl'", "open(Path('out/a.csv').parent.joinpath('m.pkl'))", "clean"),
        ("'out/m.pkl'", "open(os.getenv('MODEL', 'out/m.pkl'))", "clean"),
        ("'out/m.pkl'", "open('in/m.pkl')", "unfollowed"),
        ("f'm_{first}.pkl'", "open(f'n_{first}.pkl')", "unfollowed"),
    ],
)
def test_model_is_read_from_its_path(tmp_path, written, read, status):
    (tmp_path / "main.py").write_text(PROGRAM.format(written, read), encoding="utf-8")
    loader = ModuleLoader(tmp_path)
    analysis = analyse_program(loader.load_file(tmp_path / "main.py"), loader, Catalog())
    assert [verdict.status for verdict in analysis.verdicts] == [status]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("data/a.csv", "data/x/../a.csv", True),
        ("{out}/a.csv", "data/processed/a.csv", True),
        ("{root}/data/a.csv", "data/a.csv", True),
        ("fold_{i}.csv", "fold_2.csv", True),
        ("ab{i}ba", "aba", False),
        ("input/a.csv", "a.csv", False),
        ("{root}/raw/a.csv", "{root}/clean/a.csv", False),
    ],
)
def test_patterns_match_symmetrically(first, second, expected):
    first, second = parse_path_pattern(first), parse_path_pattern(second)
    assert can_be_same_path(first, second) is can_be_same_path(second, first) is expected
