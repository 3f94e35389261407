"""Handlers for loaders, which hold rows out, and for files that the script saves and reloads."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from leakguard.runtime.audit.shadow.operation import TrackedOperation
from leakguard.runtime.audit.shadow.sources import MIN_SOURCE_ROWS
from leakguard.runtime.audit.shadow.tags import ShadowRows, ValueTag
from leakguard.runtime.data import containers

_METADATA_KEYS = ("feature_names", "target_names", "categories")


@dataclass(frozen=True)
class SavedFile:
    tag: ValueTag
    shadow_path: str | None = None


def _resolve_path(value: Any) -> str | None:
    name = value if isinstance(value, str | os.PathLike) else getattr(value, "name", None)
    return (
        os.path.realpath(name)
        if isinstance(name, str | os.PathLike) and not containers.get_shape(value)
        else None
    )


def _find_file_argument(operation: TrackedOperation) -> tuple[Any, str | None]:
    arguments = (*operation.args, *operation.kwargs.values())
    return next(
        ((argument, path) for argument in arguments if (path := _resolve_path(argument))),
        (None, None),
    )


def handle_save(operation: TrackedOperation) -> bool:
    operation.compute_result()
    file_argument, path = _find_file_argument(operation)
    if path is None:
        return False
    operation.tracker.saved_files[path] = SavedFile(
        ValueTag(operation.create_learned_taints("statistic"))
    )
    if len(operation.row_inputs) == 1 and any(
        operation.row_inputs[0][0] is argument for argument in operation.args
    ):
        rows = operation.row_inputs[0][1]
        shadow_name = f"shadow{len(operation.tracker.saved_files)}-{Path(path).name}"
        shadow_path = str(operation.tracker.run_directory / shadow_name)
        _replace_file_argument(operation, file_argument, shadow_path, "wb").replay_on_shadows(
            [rows], rows.held_out.row_ids
        )
        operation.tracker.saved_files[path] = SavedFile(rows, shadow_path)
    return True


def _replace_file_argument(
    operation: TrackedOperation, file_argument: Any, path: str, mode: str
) -> TrackedOperation:
    file = path if isinstance(file_argument, str | os.PathLike) else open(path, mode)  # noqa: PTH123, SIM115
    args = [file if argument is file_argument else argument for argument in operation.args]
    kwargs = {
        key: file if argument is file_argument else argument
        for key, argument in operation.kwargs.items()
    }
    return operation.derive_operation(operation.name, operation.function, *args, **kwargs)


def handle_load(operation: TrackedOperation) -> bool:
    if operation.row_inputs:
        return False
    result = operation.compute_result()
    file_argument, path = _find_file_argument(operation)
    saved_file = operation.tracker.saved_files.get(path or "")
    if saved_file is None:
        operation.result = _register_loaded_tables(operation, result, str(file_argument or ""))
    elif (
        saved_file.shadow_path
        and isinstance(saved_file.tag, ShadowRows)
        and containers.get_table_length(result) == len(saved_file.tag.row_ids)
    ):
        shadow_load = _replace_file_argument(operation, file_argument, saved_file.shadow_path, "rb")
        shadow = containers.reset_integer_index(shadow_load.compute_result())
        if containers.is_dataframe(shadow) and "Unnamed: 0" in shadow:
            shadow["Unnamed: 0"] = (
                int(result["Unnamed: 0"].median())
                if result["Unnamed: 0"].dtype.kind == "i"
                else shadow["Unnamed: 0"]
            )
        operation.tag_result(replace(saved_file.tag, shadow_value=shadow))
    else:
        operation.tag_result(ValueTag(saved_file.tag.all_taints))
    return True


def _register_loaded_tables(operation: TrackedOperation, value: Any, name: str) -> Any:
    """Register each table in a loader's result `value` as a source, which holds its rows out."""
    if isinstance(value, np.lib.npyio.NpzFile):
        value = _InMemoryNpzFile(value)
    if hasattr(value, "predict") or (hasattr(value, "fit") and hasattr(value, "transform")):
        return operation.tags.set_tag(value, _create_pretrained_tag(operation))
    if isinstance(value, tuple):
        return tuple(_register_loaded_tables(operation, item, name) for item in value)
    if isinstance(value, dict):
        for key in [key for key in value if key not in _METADATA_KEYS]:
            value[key] = _register_loaded_tables(operation, value[key], str(key))
    elif containers.get_table_length(value) >= MIN_SOURCE_ROWS:
        return operation.tracker.sources.register_table(value, operation.site, name)
    return value


class _InMemoryNpzFile(dict[str, Any]):
    """An `.npz` archive whose arrays are loaded eagerly."""

    @property
    def files(self) -> list[str]:
        return list(self)

    def close(self) -> None:
        """Do nothing, since no file is open."""

    def __enter__(self) -> _InMemoryNpzFile:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _create_pretrained_tag(operation: TrackedOperation) -> ValueTag:
    reason = "this model was fitted before the script ran, perhaps on the rows it is scored on"
    help_text = "audit the script that trains it, without its saved copy"
    taint = operation.tracker.create_untracked_taint(operation.site, reason, help_text)
    return ValueTag(frozenset({taint}))


def handle_load_model(operation: TrackedOperation) -> bool:
    result, (_, path) = operation.compute_result(), _find_file_argument(operation)
    is_written_by_run = path is not None and operation.tracker.has_written_file(path)
    if not is_written_by_run:
        operation.tags.set_tag(
            operation.first_argument if result is None else result,
            _create_pretrained_tag(operation),
        )
    return True
