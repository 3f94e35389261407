"""The code, severity, message and help of each rule. `rules/` has its documentation."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]

FAMILY_NAMES = {
    "1": "selection",
    "2": "preprocessing",
    "3": "overlap",
    "4": "tuning",
    "5": "target",
    "6": "temporal",
    "7": "group",
    "8": "splitting",
}


@dataclass(frozen=True, slots=True)
class Rule:
    code: str
    severity: Severity
    message: str
    help: str

    @property
    def family(self) -> str:
        return FAMILY_NAMES[self.code[2]]


_UNSCORED_HELP = "no score here is affected; learn from the training rows alone before you add one"

_RULE_DEFINITIONS = (
    Rule(
        "LG101",
        "error",
        "features are selected using the labels of the rows they are scored on",
        "select on the training rows alone, or put the selector in a Pipeline and cross-validate"
        " that",
    ),
    Rule(
        "LG102",
        "note",
        "features are screened or clustered on the rows they are scored on",
        "this uses no labels and is usually harmless; move it after the split to be strict",
    ),
    Rule(
        "LG103",
        "error",
        "the scored rows are filtered by their labels",
        "split first and filter the training rows alone, or put the sampler in a Pipeline",
    ),
    Rule(
        "LG109",
        "note",
        "features are selected using the labels of rows that are predicted but never scored",
        _UNSCORED_HELP,
    ),
    Rule(
        "LG201",
        "warning",
        "a statistic is learnt from the rows that are later scored",
        "learn it from the training rows and apply it to both parts, or put the step in a Pipeline",
    ),
    Rule(
        "LG202",
        "warning",
        "a statistic is refitted on the held-out rows",
        "reuse what was learnt from the training rows: call `transform`, not `fit_transform`",
    ),
    Rule(
        "LG203",
        "note",
        "a vocabulary of categories is learnt from the rows it is scored on",
        "this is usually harmless; to be strict, fit the encoder on the training rows",
    ),
    Rule(
        "LG209",
        "note",
        "a statistic is learnt from rows that are predicted but never scored",
        _UNSCORED_HELP,
    ),
    Rule(
        "LG301",
        "error",
        "the model is scored on rows it was trained on",
        "split once, train on one part and score on the other",
    ),
    Rule(
        "LG302",
        "error",
        "copies of the scored rows are in the training set",
        "split first, then resample or augment the training rows alone",
    ),
    Rule(
        "LG303",
        "error",
        "the model keeps what it learnt in earlier folds",
        "build a new model inside the loop, once for each fold",
    ),
    Rule(
        "LG304",
        "note",
        "a score on the training rows is reported",
        "report a held-out score as the result",
    ),
    Rule(
        "LG309",
        "note",
        "the model predicts rows it was trained on, and the prediction is never scored",
        "no score here is affected; predict held-out rows before you add one",
    ),
    Rule(
        "LG401",
        "error",
        "a search chooses parameters on the rows that are later scored",
        "fit the search on the training rows alone, or cross-validate the search itself",
    ),
    Rule(
        "LG402",
        "error",
        "a search's own best score is the only result",
        "score the search on held-out rows, or pass it to `cross_val_score` for nested CV",
    ),
    Rule(
        "LG403",
        "error",
        "the best candidate is selected by the score that is reported",
        "choose on validation rows, and score the best candidate on separate test rows",
    ),
    Rule(
        "LG404",
        "error",
        "training stops, or a checkpoint is kept, by the score on the reported rows",
        "monitor a validation set split from the training rows",
    ),
    Rule(
        "LG501",
        "error",
        "the label, or a feature derived from it, is among the features",
        "drop the label and everything computed from it before you train",
    ),
    Rule(
        "LG502",
        "error",
        "a feature is a statistic of the labels of the rows it is scored on",
        "learn the encoding or imputation from the training rows, and never look a value up by"
        " the row's own label",
    ),
    Rule(
        "LG509",
        "note",
        "a feature is a statistic of the labels of rows that are predicted but never scored",
        _UNSCORED_HELP,
    ),
    Rule(
        "LG601",
        "error",
        "a feature is computed from later rows of a time series",
        "look backwards only: trailing windows, positive shifts and `ffill`",
    ),
    Rule(
        "LG602",
        "error",
        "a time series is split out of order, so the model trains on the future",
        "train on the past and score on what follows: slice by time, or use `TimeSeriesSplit`",
    ),
    Rule(
        "LG701",
        "error",
        "rows made from one entity fall on both sides of the split",
        "split the entities first, or use `GroupKFold` or `GroupShuffleSplit`",
    ),
    Rule(
        "LG702",
        "error",
        "`groups` is given to a splitter that ignores it",
        "use `GroupKFold`, `StratifiedGroupKFold` or `GroupShuffleSplit`",
    ),
    Rule(
        "LG801",
        "note",
        "a classification split is not stratified",
        "pass `stratify=` or use `StratifiedKFold`, so that both parts keep the class proportions",
    ),
    Rule(
        "LG802",
        "note",
        "sorted rows are split without shuffling",
        "shuffle before the split, unless the order is time",
    ),
)

RULES = {rule.code: rule for rule in _RULE_DEFINITIONS}
