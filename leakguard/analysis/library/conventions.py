"""Objects of libraries without a catalog entry, which are assumed to follow scikit-learn."""

from collections.abc import Mapping, Sequence

from leakguard.analysis.domain.data_sources import Provenance
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.values import (
    AbstractValue,
    Constant,
    ExternalSymbol,
    TableValue,
    UnknownValue,
)
from leakguard.catalog import Entry
from leakguard.catalog.methods import RESAMPLE_METHODS


def infer_estimator_entry(unknown: UnknownValue, method_name: str) -> Entry:
    """Return the entry of `unknown`, given the first estimator method that is called on it."""
    # A parameter or an undefined name may be any scaler, which accepts labels and ignores them.
    is_constructed = unknown.provenance is Provenance.DATA and unknown.member_of is None
    if method_name in RESAMPLE_METHODS:
        return Entry("sampler", copies=is_constructed)
    return Entry(
        "transformer" if "transform" in method_name else "model",
        accumulates=method_name == "parameters",
        uses_labels=is_constructed,
    )


def call_sampler_accessor(
    context: Context,
    table: TableValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    """Construct or apply a sampler through a frame that wraps imbalanced-learn, as in pandas_ml."""
    if name in RESAMPLE_METHODS and len(args) == 1:
        return context.get_item(context.call_method(args[0], name, table, table), Constant(0))
    entry = context.catalog.get_entry(f"imblearn.{name}") if name[0].isupper() else None
    if entry and entry.kind == "sampler":
        return context.call_value(ExternalSymbol(f"imblearn.{name}"), args, kwargs)
    return None
