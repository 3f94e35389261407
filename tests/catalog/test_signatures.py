import pytest

from leakguard.catalog import Catalog, CatalogError
from leakguard.catalog.signatures import Parameter, bind_arguments, parse_method, parse_parameters


def test_parameters_have_roles_positions_and_defaults():
    assert parse_parameters(("root:path", "train=True", "*", "subset:part='all'")) == (
        Parameter("root", "path", 0),
        Parameter("train", "train", 1, True),
        Parameter("subset", "part", None, "all"),
    )


def test_method_has_action_and_parameters():
    assert parse_method("fit(y:X, *, fh)") == ("fit", ("y:X", "*", "fh"))
    assert parse_method("self") == ("self", ())


def test_positional_and_keyword_arguments_bind_to_equal_roles():
    arguments = ("y:X", "X:exog")
    expected = {"X": 1, "exog": 2}
    assert bind_arguments(arguments, [1, 2], {}) == expected
    assert bind_arguments(arguments, [], {"y": 1, "X": 2}) == expected
    assert bind_arguments(arguments, [1, 2, 3], {"fh": 4}) == {**expected, "#2": 3, "fh": 4}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"arguments": ["a b"]}, "not of the form `name:role=default`"),
        ({"arguments": ["a=open()"]}, "not a Python constant"),
        ({"arguments": ["a=[1]"]}, "not a Python constant"),
        ({"methods": ["fit"]}, "table of strings"),
        ({"methods": {"train": "fit("}}, "not of the form `action"),
        ({"methods": {"train": "fitt(X)"}}, "did you mean 'fit'"),
    ],
)
def test_invalid_signature_raises_error_naming_cause(keys, message):
    with pytest.raises(CatalogError, match=message):
        Catalog([{"kind": "model", "names": ["a"], **keys}])
