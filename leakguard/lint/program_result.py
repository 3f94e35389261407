"""The task and result of checking one program, and the result's serialisation for the cache."""

from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

from leakguard.documents import Diagnostic
from leakguard.model.findings import AnalysisResult, EvaluationVerdict, Finding, Location, TrailStep


class ProgramTask(NamedTuple):
    path: Path
    can_evaluate: bool
    """False if the program cannot fit or score a model, so only its syntax is checked."""


@dataclass(frozen=True, slots=True)
class ProgramResult:
    analysis: AnalysisResult = AnalysisResult()  # noqa: RUF009 (it is frozen)
    read_errors: tuple[Diagnostic, ...] = ()
    """The files and cells of the program that cannot be read or parsed."""
    failure: Diagnostic | None = None
    """The reason that the analysis did not finish."""
    skip_reason: Diagnostic | None = None
    input_files: tuple[str, ...] = ()
    """The files that the program read. Set only with `read_errors` or `failure`."""
    written_paths: tuple[str, ...] = ()
    """The files that the program writes, in the format of `ProgramInputs.written_paths`."""
    notices: tuple[Diagnostic, ...] = ()


_SERIALISABLE_CLASSES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        ProgramResult,
        AnalysisResult,
        Finding,
        TrailStep,
        Location,
        EvaluationVerdict,
        Diagnostic,
    )
}


def serialise_value(value: Any) -> Any:
    if is_dataclass(value):
        return {
            type(value).__name__: [
                serialise_value(getattr(value, field.name)) for field in fields(value)
            ]
        }
    return list(map(serialise_value, value)) if isinstance(value, tuple) else value


def deserialise_object(serialised: dict[str, list[Any]]) -> Any:
    """Rebuild a dataclass, as an `object_hook` of `json.loads`: innermost objects come first."""
    ((class_name, values),) = serialised.items()
    return _SERIALISABLE_CLASSES[class_name](
        *[tuple(value) if type(value) is list else value for value in values]
    )
