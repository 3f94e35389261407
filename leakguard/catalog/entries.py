"""The description of one library call, and its validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from leakguard.catalog.signatures import parse_method, parse_parameters

EntryKind = Literal[
    # Sources, sinks and containers of rows.
    "source", "archive", "bundled", "random", "blank", "save", "inert", "plot", "report", "path",
    "table", "dataset", "batches",
    # Row-wise and column operations.
    "rowwise", "operator", "distinct", "formula", "list", "fill", "lookup", "apply", "transpose",
    "assign", "drop", "pop", "select", "narrow", "rename", "reindex", "join", "stack", "beside",
    "matmul", "expression", "member",
    # Operations across rows.
    "statistic", "count", "association", "fit_transform", "bins", "group", "lag", "window",
    "fill_backward", "smooth", "windows", "series",
    # Operations that select, order or duplicate rows.
    "positions", "permutation", "draw", "where", "difference", "delete", "take", "head", "tail",
    "slice", "rows", "align", "filter", "sample", "shuffle", "sort", "chunks", "repeat", "explode",
    "split", "splitter", "time_split", "seed",
    # Neural networks.
    "length_sampler", "graphs", "wrapper", "gradient", "launcher", "session",
    # Estimators and scores.
    "model", "transformer", "sampler", "pipeline", "union", "search", "frozen", "clone", "train",
    "trainer", "stopper", "study", "minimise", "cross_validate", "cross_predict", "metric",
    "scorer", "score_model", "importance", "settings", "experiment",
]  # fmt: skip
LearningKind = Literal["nothing", "statistic", "vocabulary", "screening", "selection", "target"]
MethodAction = Literal[
    # As in scikit-learn.
    "fit", "partial_fit", "predict", "score", "transform", "fit_transform", "fit_resample",
    "inverse_transform",
    # Further methods of models.
    "search", "select", "forecast", "backtest", "score_backtest", "best_models",
    "best_parameters", "clone", "self", "load", "inert",
    # Methods of experiments.
    "setup", "cross_validate", "compare", "finalize", "results",
]  # fmt: skip
Role = Literal[
    "transformer", "scaler", "imputer", "vectorizer", "encoder", "selector", "pca", "svd",
    "sampler",
]  # fmt: skip

_CHOICES = {"kind": get_args(EntryKind), "learns": get_args(LearningKind), "role": get_args(Role)}


class CatalogError(ValueError):
    """A catalog table is malformed; the message names the key and value."""


@dataclass(frozen=True, slots=True)
class Entry:
    """The semantics of one call. `docs/libraries.md` explains each key."""

    kind: EntryKind
    learns: LearningKind = "nothing"
    classifier: bool = False
    accumulates: bool = False
    copies: bool = False
    shuffles: bool = False
    stratifies: bool = False
    groups: bool = False
    chronological: bool = False
    picks: bool = False
    one_hot: bool = False
    curve: bool = False
    frame: bool = False
    in_place: bool = False
    by_name: bool = False
    stops_on_every_set: bool = False
    transductive: bool = False
    rejects_unknown: bool = False
    transforms_labels: bool = False
    learns_weights: bool = False
    applies_function: bool = False
    exhaustive: bool = False
    partitions: bool = False
    tunes_penalty: bool = False
    variadic: bool = False
    permutes_labels: bool = False
    shares_layers: bool = False
    chains: bool = False
    keeps_rows: bool = False
    may_be_absent: bool = False
    uses_labels: bool = False
    drops_by_label: bool = False
    transposes: bool = False
    causal: bool = False
    greater_is_better: bool | None = None
    arguments: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    methods: Mapping[str, str] = field(default_factory=dict, hash=False)
    role: Role = "transformer"


def parse_entry(table: Mapping[str, Any]) -> Entry:
    options = {key: value for key, value in table.items() if key not in ("module", "names")}
    options |= {key: tuple(table.get(key, ())) for key in ("arguments", "parts")}
    return Entry(**options)


def validate_entry(table: Mapping[str, object]) -> None:
    for key in ("kind", "names"):
        if key not in table:
            raise CatalogError(f"a description of calls needs `{key}`")
    for key, value in table.items():
        _validate_choice(key, ["module", "names", *(item.name for item in fields(Entry))], "key")
        if key in _CHOICES:
            _validate_choice(value, _CHOICES[key], f"`{key}`")
        elif key in ("names", "arguments", "parts"):
            if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
                raise CatalogError(f"`{key}` must be a list of strings, not {value!r}")
        elif key == "methods":
            if not isinstance(value, dict) or not all(isinstance(v, str) for v in value.values()):
                raise CatalogError(f"`methods` must be a table of strings, not {value!r}")
        elif key == "module":
            if not isinstance(value, str):
                raise CatalogError(f"`module` must be a string, not {value!r}")
        elif not isinstance(value, bool):
            raise CatalogError(f"`{key}` must be true or false, not {value!r}")
    if table["kind"] in ("transformer", "fit_transform") and "learns" not in table:
        raise CatalogError(f"a {table['kind']} needs `learns`: {', '.join(get_args(LearningKind))}")
    _validate_signatures(parse_entry(table))


def _validate_signatures(entry: Entry) -> None:
    try:
        parse_parameters(entry.arguments)
        actions = [parse_method(signature).action for signature in entry.methods.values()]
    except ValueError as error:
        raise CatalogError(f"invalid `arguments` or `methods`: {error}") from None
    for action in actions:
        if "." not in action:
            _validate_choice(action, get_args(MethodAction), "action")


def _validate_choice(value: object, choices: Sequence[str], description: str) -> None:
    if value not in choices:
        from difflib import get_close_matches

        close_matches = get_close_matches(str(value), choices, n=1)
        hint = (
            f"did you mean {close_matches[0]!r}?"
            if close_matches
            else f"choose from {', '.join(choices)}"
        )
        raise CatalogError(f"unknown {description} {value!r} in a description of calls; {hint}")
