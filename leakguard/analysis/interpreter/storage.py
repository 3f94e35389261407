"""Reads and writes that are not one library call: text files, Spark tables and MLflow models."""

from collections.abc import Callable, Mapping, Sequence

from leakguard.analysis.interpreter.containers import extend_sequence
from leakguard.analysis.interpreter.iteration import append_item
from leakguard.analysis.library.artifacts import (
    discard_opened_file,
    load_written_file,
    record_file_write,
)
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import find_tables
from leakguard.analysis.state.strings import create_option, get_file_path, get_string_parts
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    Constant,
    ExternalSymbol,
    SequenceItems,
    SequenceValue,
    TableValue,
    UnknownValue,
)
from leakguard.analysis.transfer.operators import concatenate_strings

_Arguments = Sequence[AbstractValue]
_Keywords = Mapping[str, AbstractValue]

_SPARK_BUILDER_METHODS = frozenset("format mode option options schema partitionBy".split())
_SPARK_FILE_METHODS = frozenset("csv json load orc parquet save".split())
_SPARK_TABLE_METHODS = frozenset({"table", "saveAsTable", "insertInto"})
_SPARK_METHODS = _SPARK_BUILDER_METHODS | _SPARK_FILE_METHODS | _SPARK_TABLE_METHODS
_LINE_WRITE_METHODS = frozenset({"write", "writerow", "writelines", "writerows"})
STORAGE_METHODS = _SPARK_METHODS | _LINE_WRITE_METHODS | {"createDataFrame", "readlines"}
_MLFLOW_FLAVOURS = (
    "catboost keras lightgbm pyfunc pytorch sklearn spark statsmodels tensorflow xgboost"
)


def call_storage_method(
    context: Context, owner: AbstractValue, name: str, args: _Arguments, kwargs: _Keywords
) -> AbstractValue | None:
    """Call one of `STORAGE_METHODS`. Return None if `owner` is no file, reader or writer."""
    argument = args[0] if args else kwargs.get("path") or kwargs.get("name")
    if isinstance(owner, TableValue):
        is_writer = owner.view_of is not None and owner.view_of[1] == Constant("write")
        if not owner.view_of or not is_writer or name not in _SPARK_METHODS or not (args or kwargs):
            return None
        if argument and name not in _SPARK_BUILDER_METHODS:
            record_file_write(context, _get_spark_path(context, name, argument), owner.view_of[0])
        return owner
    if not isinstance(owner, UnknownValue):
        return None
    if get_file_path(owner) is not owner:
        return _call_file_method(context, owner, name, argument)
    is_reader = owner.member_of is not None and owner.member_of[1] == "read"
    if is_reader and name in _SPARK_BUILDER_METHODS:
        return owner
    if argument and (name == "table" or (is_reader and name in _SPARK_FILE_METHODS)):
        path = _get_spark_path(context, name, argument)
        return (
            None
            if find_tables(argument)
            else context.call_value(ExternalSymbol("pandas.read_parquet"), [path])
        )
    if argument and name == "createDataFrame":
        return context.call_value(ExternalSymbol("pandas.DataFrame"), [argument])
    return None


def _get_spark_path(context: Context, method: str, argument: AbstractValue) -> AbstractValue:
    """Return a file's path, or a table's name with its catalog and schema as directories."""
    if method not in _SPARK_TABLE_METHODS:
        return argument
    parts = [
        Constant(part.replace(".", "/")) if isinstance(part, str) else part
        for part in get_string_parts(context, argument)
    ]
    return concatenate_strings(context, parts)


def _call_file_method(
    context: Context, file: UnknownValue, name: str, argument: AbstractValue | None
) -> AbstractValue | None:
    if name == "readlines":
        return load_written_file(context, file)
    if name not in _LINE_WRITE_METHODS or not argument:
        return None
    if not find_tables(argument):
        if name == "write" and not any(
            loop.started_at > file.created_at for loop in context.control.loop_stack
        ):
            discard_opened_file(context, file)
        return None
    lines = file.members.setdefault("lines", SequenceValue(file.created_at, SequenceItems()))
    if isinstance(lines, SequenceValue):
        (extend_sequence if name.endswith("s") else append_item)(context, lines, argument)
        context.call_value(ExternalSymbol("pickle.dump"), [lines, file])
    return NONE


def _handle_csv_reader(context: Context, args: _Arguments, kwargs: _Keywords) -> AbstractValue:
    file = args[0] if args else NONE
    return load_written_file(context, file) or context.create_unknown(file)


def _get_model(args: _Arguments, kwargs: _Keywords) -> AbstractValue:
    names = (name for name in kwargs if name.endswith("model"))
    return args[0] if args else kwargs.get(next(names, ""), NONE)


def _handle_save_model(context: Context, args: _Arguments, kwargs: _Keywords) -> AbstractValue:
    if path := args[1] if len(args) > 1 else kwargs.get("path"):
        record_file_write(context, path, _get_model(args, kwargs))
    return NONE


def _handle_log_model(context: Context, args: _Arguments, kwargs: _Keywords) -> AbstractValue:
    name = args[1] if len(args) > 1 else kwargs.get("name") or kwargs.get("artifact_path")
    run_id = create_option(context, "", None)
    uri = concatenate_strings(context, [Constant("runs:/"), run_id, Constant("/"), name or NONE])
    record_file_write(context, uri, _get_model(args, kwargs))
    if registered_name := kwargs.get("registered_model_name"):
        registry_uri = concatenate_strings(context, [Constant("models:/"), registered_name])
        record_file_write(context, registry_uri, _get_model(args, kwargs))
    info = context.create_unknown()
    info.members["model_uri"] = uri
    return info


def _handle_load_model(context: Context, args: _Arguments, kwargs: _Keywords) -> AbstractValue:
    uri = args[0] if args else kwargs.get("model_uri", NONE)
    prefix = next(iter(get_string_parts(context, uri, uses_defaults=True)), None)
    if isinstance(prefix, str) and prefix.startswith("models:/") and (name := prefix.split("/")[1]):
        uri = Constant(f"models:/{name.partition('@')[0]}")  # Any version or alias.
    return load_written_file(context, uri) or context.create_unknown()


STORAGE_HANDLERS: dict[str, Callable[[Context, _Arguments, _Keywords], AbstractValue]] = {
    "csv.writer": lambda context, args, kwargs: args[0] if args else NONE,
    "csv.reader": _handle_csv_reader,
    **{
        f"mlflow.{flavour}.{name}": handler
        for flavour in _MLFLOW_FLAVOURS.split()
        for name, handler in (
            ("save_model", _handle_save_model),
            ("log_model", _handle_log_model),
            ("load_model", _handle_load_model),
        )
    },
}
