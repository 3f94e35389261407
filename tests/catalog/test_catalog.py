import importlib
import importlib.util
import inspect
import pkgutil
import tomllib
import warnings
from dataclasses import fields
from functools import reduce
from pathlib import Path
from typing import get_args

import pytest
from sklearn.base import is_classifier
from sklearn.experimental import enable_halving_search_cv, enable_iterative_imputer  # noqa: F401
from sklearn.utils import all_estimators

from leakguard.catalog import LIBRARY_DIRECTORY, Catalog, CatalogError, Entry, EntryKind
from leakguard.lint import Options, lint

FILES = {path.stem: tomllib.loads(path.read_text()) for path in LIBRARY_DIRECTORY.glob("*.toml")}
RECEIVERS = {
    "pandas": ["pandas.DataFrame", "pandas.Series", "pandas.Index", "pandas.Series.str"],
    "numpy": ["numpy.ndarray", "scipy.sparse.csr_matrix"],
    "torch": ["torch.Tensor"],
    "polars": ["polars.DataFrame", "polars.LazyFrame", "polars.Series", "polars.Expr"],
    "pyspark": [
        "pyspark.sql.DataFrame",
        "pyspark.sql.Column",
        "pyspark.sql.GroupedData",
        "pyspark.sql.DataFrameNaFunctions",
    ],
    "huggingface": ["datasets.Dataset"],
    "keras": ["tensorflow.data.Dataset"],
}


def is_installed(name):
    return importlib.util.find_spec(name.partition(".")[0]) is not None


def can_resolve_name(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            pkgutil.resolve_name(name)
        except AttributeError, ImportError:
            root, *path = name.split(".")
            attribute = reduce(
                lambda owner, part: getattr(owner, part, None), path, importlib.import_module(root)
            )
            return attribute is not None
    return True


def filter_required_tables(tables):
    return [table for table in tables if not table.get("may_be_absent")]


@pytest.mark.parametrize("file", sorted(FILES))
def test_calls_exist_in_installed_library(file):
    names = [
        ".".join(filter(None, [table.get("module"), name])).removesuffix(".*")
        for table in filter_required_tables(FILES[file]["calls"])
        for name in table["names"]
    ]
    installed = [name for name in names if is_installed(name)]
    if not installed:
        pytest.skip(f"{file} is not installed")
    generator = "numpy.random.Generator"
    missing = [
        name
        for name in installed
        if not can_resolve_name(name)
        and not can_resolve_name(name.replace("numpy.random", generator))
    ]
    assert missing == []


@pytest.mark.parametrize("file", sorted(RECEIVERS))
def test_methods_exist_in_installed_library(file):
    if not is_installed(RECEIVERS[file][0]):
        pytest.skip(f"{file} is not installed")
    names = [
        name for table in filter_required_tables(FILES[file]["methods"]) for name in table["names"]
    ]
    assert [
        name
        for name in names
        if not any(can_resolve_name(f"{receiver}.{name}") for receiver in RECEIVERS[file])
    ] == []


def test_every_public_scikit_learn_estimator_is_classified():
    catalog = Catalog()
    entries = {cls: catalog.get_entry(f"{cls.__module__}.{name}") for name, cls in all_estimators()}
    assert [cls.__name__ for cls, entry in entries.items() if entry is None] == []
    for cls, entry in entries.items():
        if entry.kind == "model":
            assert hasattr(cls, "predict"), cls
        if entry.classifier:
            assert "Classif" in cls.__name__ or is_classifier(cls()), cls


def test_scikit_learn_keys_match_classes():
    catalog = Catalog()
    for name, cls in all_estimators():
        entry = catalog.get_entry(f"{cls.__module__}.{name}")
        can_transform = any("transform" in vars(base) for base in cls.__mro__)
        assert entry.transductive == (hasattr(cls, "fit_transform") and not can_transform), name
        if entry.tunes_penalty:
            assert "cv" in inspect.signature(cls).parameters, name
        if "X_val" in inspect.signature(cls.fit).parameters:
            assert entry.picks, name


def test_every_key_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "libraries.md").read_text(encoding="utf-8")
    assert [field.name for field in fields(Entry) if f"`{field.name}`" not in page] == []


def test_every_kind_is_used_by_some_entry():
    used = {
        table["kind"] for file in FILES.values() for tables in file.values() for table in tables
    }
    assert used == set(get_args(EntryKind))


@pytest.mark.parametrize(
    "name",
    [
        "sklearn.preprocessing.StandardScaler",
        "sklearn.preprocessing._data.StandardScaler",
        "tensorflow.keras.layers.Normalization",
    ],
)
def test_entry_is_found_by_public_private_or_aliased_name(name):
    entry = Catalog().get_entry(name)
    assert (entry.kind, entry.learns) == ("transformer", "statistic")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"names": ["a"]}, "needs `kind`"),
        ({"kind": "transfomer", "names": ["a"]}, "did you mean 'transformer'"),
        ({"kind": "transformer", "names": ["a"]}, "needs `learns`"),
        ({"kind": "split", "names": "a"}, "list of strings"),
        ({"kind": "split", "names": ["a"], "shufles": True}, "did you mean 'shuffles'"),
        ({"kind": "split", "names": ["a"], "shuffles": "yes"}, "true or false"),
        ({"kind": "sampler", "names": ["a"], "role": "samplr"}, "did you mean 'sampler'"),
    ],
)
def test_invalid_table_raises_error_naming_cause(table, message):
    with pytest.raises(CatalogError, match=message):
        Catalog([table])


OWN_CALLS = """
[[tool.leakguard.calls]]
module = "inhouse"
kind = "transformer"
learns = "selection"
names = ["Shortlist"]

[[tool.leakguard.calls]]
module = "inhouse"
kind = "split"
shuffles = true
names = ["hold_out"]
"""
USES_OWN_CALLS = """
import pandas as pd
from inhouse import Shortlist, hold_out
from sklearn.linear_model import Ridge
df = pd.read_csv("d.csv")
y = df.pop("y")
X_train, X_test, y_train, y_test = hold_out(Shortlist().fit_transform(df, y), y)
print(Ridge().fit(X_train, y_train).score(X_test, y_test))
"""


@pytest.mark.parametrize("is_in_project", [False, True])
def test_check_uses_project_call_entries(tmp_path, monkeypatch, is_in_project):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(USES_OWN_CALLS)
    if is_in_project:
        (tmp_path / "inhouse.py").write_text("from compiled import Shortlist, hold_out\n")
    before = lint(["train.py"], Options(cache=False))
    assert (before.findings, [verdict.status for verdict in before.verdicts]) == (
        (),
        ["unfollowed"],
    )
    (tmp_path / "pyproject.toml").write_text(OWN_CALLS)
    assert [finding.code for finding in lint(["train.py"], Options(cache=False)).findings] == [
        "LG101"
    ]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [({}, True), ({"transductive": False}, False), ({"kind": "fit_transform"}, False)],
)
def test_user_entry_inherits_keys_from_same_named_sklearn_entry(overrides, expected):
    table = {"module": "acme", "names": ["TSNE", "Other"], "kind": "transformer"}
    catalog = Catalog([{**table, "learns": "vocabulary", **overrides}])
    assert catalog.get_entry("acme.TSNE").transductive is expected
    assert catalog.get_entry("acme.TSNE").learns == "vocabulary"
    assert not catalog.get_entry("acme.Other").transductive
