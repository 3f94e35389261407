"""Every libcst statement and expression class has a handler, whichever Python runs the analysis."""

import inspect

import libcst as cst
import pytest

from leakguard.analysis.interpreter.expressions import EXPRESSION_HANDLERS
from leakguard.analysis.interpreter.statements import STATEMENT_HANDLERS

SPLIT = "X_train, X_test, y_train, y_test = train_test_split(X.values, y)\n"
SCORE = "print(Ridge().fit(X_fit, y_train).score(X_test, y_test))\n"


def list_concrete_classes(*bases):
    return {
        cls
        for cls in vars(cst).values()
        if inspect.isclass(cls) and issubclass(cls, bases) and not inspect.isabstract(cls)
    }


def test_every_statement_class_has_a_handler():
    classes = list_concrete_classes(cst.BaseStatement, cst.BaseSmallStatement)
    assert {cst.LazyImport, cst.LazyImportFrom} <= classes == set(STATEMENT_HANDLERS)


def test_every_expression_class_has_a_handler():
    classes = list_concrete_classes(cst.BaseExpression)
    assert {cst.StarredDictComp, cst.TemplatedString} <= classes == set(EXPRESSION_HANDLERS)


@pytest.mark.parametrize(
    "template",
    [
        "X_fit = [*part for part in (X_train, ROWS)]",
        "X_fit = {**part for part in ({'a': X_train}, {'a': ROWS})}['a']",
        "X_fit = frozendict(a=ROWS)['a']",
        "lazy import pandas as frames\nX_fit = frames.concat([X_train, ROWS])",
        "lazy from pandas import concat\nX_fit = concat([X_train, ROWS])",
        "match ROWS, 1:\n    case rows, _:\n        X_fit = rows",
        "match {'a': ROWS}:\n    case {'a': rows}:\n        X_fit = rows",
        "for name in unknown_names:\n    pass\nelse:\n    X_fit = ROWS",
        "t'{(X_fit := ROWS)}'",
    ],
)
@pytest.mark.parametrize(("rows", "expected_status"), [("X_test", "leaky"), ("X_train", "clean")])
def test_rows_flow_through_syntax(template, rows, expected_status, analyse_code):
    (verdict,) = analyse_code(f"{SPLIT}{template.replace('ROWS', rows)}\n{SCORE}").verdicts
    assert verdict.status == expected_status


def test_namespace_directory_does_not_hide_a_library(analyse_code, tmp_path):
    (tmp_path / "hyperopt").mkdir()
    code = (
        f"from hyperopt import fmin\n{SPLIT}"
        "best = fmin(lambda a: Ridge(a).fit(X_train, y_train).score(X_test, y_test))\n"
        "print(Ridge(best).fit(X_train, y_train).score(X_test, y_test))\n"
    )
    (finding,) = analyse_code(code, **{"hyperopt/plot": "pass\n"}).findings
    assert finding.code == "LG403"
