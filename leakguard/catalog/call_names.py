"""What the name of a call suggests when neither the catalog nor the project's code describes it."""

import re
from enum import Enum
from functools import lru_cache


class CallRole(Enum):
    """The value is a pattern of the names that suggest the role."""

    SCORING = (
        r"evaluate(?:_model|_generator)?|score|(?!get_|set_|print_|log_|plot_)\w+_score"
        r"|(?:root_)?(?:mean|median)_\w+_error|cross_val\w+|classification_report|confusion_matrix"
        r"|accuracy|log_loss|backtest|compare_models|leaderboard|r?mse|mae|s?mape"
    )
    TRAINING = (
        r"fit|fit_generator|train|backward|minimize|value_and_grad|(?:create|tune)_model"
        r"|lstsq|polyfit"
    )
    PREDICTION = r"predict|predict_proba|forward|no_grad|inference_mode"


MODEL_CALL_PATTERN = re.compile("|".join(role.value for role in CallRole))
METRIC_WORD_PATTERN = re.compile(
    r"(?<![a-z])(?:acc|accuracy|auc|auroc|f1|r2|rmse|mape|precision|recall"
    r"|(?:val|valid|test)_(?:loss|err|error|mse|mae|\w+_error))(?![a-z])",
    re.IGNORECASE,
)
DISPLAY_NAME_PATTERN = re.compile(
    r"plot|show|draw|vis|display|render|print|echo|log|report|summar|describe|profile|chart|graph"
    r"|save|write|dump|export|upload|track|register|add_|set_|check|valid|assert|expect|missingno",
    re.IGNORECASE,
)
"""An unknown call whose dotted name contains one of these does not modify its arguments."""
EVALUATION_FUNCTION_PATTERN = re.compile(
    r"(?<![a-z])(?:test(?:ing)?|eval(?:uate|uation)?|val(?:i|id|idate|idation)?)(?![a-z])", re.I
)
"""A project function with such a name returns scores, if it applies a network."""
SEARCH_NAME_PATTERN = re.compile(r"optimi[sz]|m(?:in|ax)imi[sz]|search|tune|sweep|agent", re.I)

_KIND_PATTERNS = {
    "splitter": re.compile(r"Fold|Split"),
    "split": re.compile(r"split|partition|hold_?out"),
    "cross_validate": re.compile(r"cross_val"),
    "search": re.compile(r"Search"),
    "metric": re.compile(CallRole.SCORING.value + r"|\w*(?:metric|loss|error)\w*"),
    "source": re.compile(r"load|read|fetch|query|download|[Dd]ataset"),
    "model": re.compile(r"Classifier|Regress|Model|Net|Predictor|Forecaster"),
    "transformer": re.compile(r"^[A-Z]"),
}


@lru_cache(4096)
def get_call_role(name: str) -> CallRole | None:
    return next((role for role in CallRole if re.fullmatch(role.value, name)), None)


def guess_entry_kind(name: str) -> str:
    """Return the catalog kind that the unqualified `name` suggests."""
    kinds = (kind for kind, pattern in _KIND_PATTERNS.items() if pattern.search(name))
    return next(kinds, "fit_transform")
