"""A call, operator or subscript of the script, which can be replayed on shadow values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from leakguard.catalog import Entry
from leakguard.runtime.audit.messages import RowIds
from leakguard.runtime.audit.shadow.sites import InstrumentationSite
from leakguard.runtime.audit.shadow.tags import (
    AggregateTag,
    HeldOutRows,
    RuntimeTaint,
    RuntimeTaintKind,
    RuntimeTaintSet,
    ScoreMetadata,
    ShadowRows,
    SingleRowTag,
    ValueTag,
    exclude_taints,
    filter_taints,
)
from leakguard.runtime.audit.shadow.tracker import USE_PIPELINE_HELP, ShadowTracker

Substitution = Callable[[Any, Any], Any]
"""A function from a tagged value and its tag to the argument that replaces the value."""

_PENDING_RESULT: Any = object()


class UntrackableOperationError(Exception):
    """The error that a handler raises if it cannot compute the shadow value of a result."""

    def __init__(
        self, reason: str, help: str = USE_PIPELINE_HELP, site: InstrumentationSite | None = None
    ) -> None:
        super().__init__(reason)
        self.help, self.site = help, site


class TrackedOperation:
    """One execution of an operation. For a method, the receiver is the first of `args`."""

    def __init__(
        self,
        tracker: ShadowTracker,
        site: InstrumentationSite,
        name: str,
        function: Callable[..., Any],
        args: Iterable[Any],
        kwargs: dict[str, Any] | None = None,
        *,
        entry: Entry | None = None,
        syntax_form: str = "function",
    ) -> None:
        self.tracker, self.tags, self.site = tracker, tracker.tags, site
        self.name, self.function, self.catalog_entry = name, function, entry
        self.args, self.kwargs = list(args), kwargs or {}
        self.syntax_form = syntax_form
        """One of "function", "method", "attribute" and "operator"."""
        self.result: Any = _PENDING_RESULT
        self.has_failed = False
        self.callback_taints: RuntimeTaintSet = frozenset()
        """The taints of the values that the user's callbacks read."""
        self.score_metadata: ScoreMetadata | None = None
        """Set as soon as the result is known to be a score."""

    @property
    def kind(self) -> str:
        return self.catalog_entry.kind if self.catalog_entry else ""

    @property
    def first_argument(self) -> Any:
        return self.args[0] if self.args else next(iter(self.kwargs.values()), None)

    @property
    def display_name(self) -> str:
        """The name of the operation in messages."""
        return "this expression" if self.name.startswith("__") else f"`{self.name}`"

    @cached_property
    def tagged_inputs(self) -> list[tuple[Any, ValueTag]]:
        direct_inputs = self.tags.find_tagged_values([*self.args, *self.kwargs.values()])
        accessor_inputs = [
            tag.operation.tagged_inputs for _, tag in direct_inputs if isinstance(tag, AccessorTag)
        ]
        return [
            tagged_input for inputs in accessor_inputs for tagged_input in inputs
        ] + direct_inputs

    @cached_property
    def row_inputs(self) -> list[tuple[Any, ShadowRows]]:
        return [(value, tag) for value, tag in self.tagged_inputs if isinstance(tag, ShadowRows)]

    @property
    def accessor_chain(self) -> list[TrackedOperation]:
        """The accessor operations that produced the receiver, starting from the table."""
        tag = self.tags.get_tag(self.first_argument)
        return (
            [*tag.operation.accessor_chain, tag.operation] if isinstance(tag, AccessorTag) else []
        )

    @property
    def input_taints(self) -> RuntimeTaintSet:
        return self.callback_taints.union(*(tag.all_taints for _, tag in self.tagged_inputs))

    def get_argument(self, index: int, name: str, default: Any = None) -> Any:
        return self.args[index] if index < len(self.args) else self.kwargs.get(name, default)

    def set_argument(self, index: int, name: str, value: Any) -> None:
        if index < len(self.args):
            self.args[index] = value
        else:
            self.kwargs[name] = value
        for property_name in ("tagged_inputs", "row_inputs"):
            vars(self).pop(property_name, None)

    def derive_operation(
        self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> TrackedOperation:
        """Create another operation at the same site."""
        return TrackedOperation(self.tracker, self.site, name, function, args, kwargs)

    def compute_result(self) -> Any:
        """Execute the operation on the real arguments, at most once, and return its result."""
        if self.result is _PENDING_RESULT:
            # A library passes copies of its row inputs to callbacks, and those cannot be tracked.
            tracking_context = (
                self.tracker.suspend_tracking()
                if self.row_inputs
                else self.tracker.resume_tracking()
            )
            with tracking_context as callback_taints:
                self.result = self.call_as_script(self.function, *self.args, **self.kwargs)
            self.callback_taints |= callback_taints or set()
        return self.result

    def call_as_script(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `function`, and set `has_failed` if it raises, so that the script gets the error."""
        try:
            return function(*args, **kwargs)
        except BaseException:
            self.has_failed = True
            raise

    def call_with_tracking(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the user's `function` with tracking enabled, and store its value as the result."""
        with self.tracker.resume_tracking():
            self.result = self.call_as_script(function, *args, **kwargs)
        return self.result

    def replay_call(self, substitute: Substitution, **overrides: Any) -> Any:
        """Call the function again, with each tagged argument replaced by `substitute`."""
        args = [self.substitute_values(argument, substitute) for argument in self.args]
        kwargs = {
            key: self.substitute_values(argument, substitute)
            for key, argument in self.kwargs.items()
        }
        return self.function(*args, **{**kwargs, **overrides})

    def substitute_values(self, value: Any, substitute: Substitution) -> Any:
        tag = self.tags.get_tag(value)
        if isinstance(tag, AccessorTag):
            return tag.operation.replay_call(substitute)
        if isinstance(tag, ShadowRows | AggregateTag | SingleRowTag):
            return substitute(value, tag)
        if not self.tags.find_tagged_values([value]) or not _is_container(value):
            return value
        if isinstance(value, dict):
            return {key: self.substitute_values(item, substitute) for key, item in value.items()}
        items = [self.substitute_values(item, substitute) for item in value]
        return tuple(items) if isinstance(value, tuple) else items

    def replay_on_shadows(
        self, inputs: Iterable[ShadowRows], row_ids: RowIds, **overrides: Any
    ) -> Any:
        """Replay the call on the held-out `row_ids` of `inputs`; other arguments are unchanged."""
        selected_tag_ids = {id(rows) for rows in inputs}
        return self.replay_call(
            lambda value, tag: (
                tag.get_shadow_rows(row_ids) if id(tag) in selected_tag_ids else value
            ),
            **overrides,
        )

    def create_taint(
        self, kind: RuntimeTaintKind, description: str = "", **details: Any
    ) -> RuntimeTaint:
        return self.tracker.create_taint(self.site, kind, description, **details)

    def create_learned_taints(
        self,
        kind: RuntimeTaintKind,
        description: str = "",
        row_tags: list[ShadowRows] | None = None,
    ) -> RuntimeTaintSet:
        """Return the taints of a value that this operation learns from its row inputs.

        `row_tags` restricts the inputs that it learns from; the default is all of them.
        """
        inputs = [rows for _, rows in self.row_inputs] if row_tags is None else row_tags
        taints = self.input_taints
        # An untracked value keeps these taints: it may be a score, which must be refused.
        if not filter_taints(taints, "untracked"):
            taints = exclude_taints(taints, "prediction", "comparison")
        if not inputs:
            return taints
        uses_labels = self.tracker.request.traces_leaks and any(
            rows.held_out.is_filtered_by_label or rows.is_label_dependent for rows in inputs
        )
        description = description or f"{self.display_name} learns from the scored rows"
        row_ids = inputs[0].row_ids
        if any(rows.row_ids is not row_ids for rows in inputs):
            row_ids = np.concatenate([rows.row_ids for rows in inputs])
        return taints | {
            self.create_taint(kind, description, row_ids=row_ids, uses_labels=uses_labels)
        }

    def tag_result(self, tag: ValueTag) -> bool:
        self.result = self.tags.set_tag(self.compute_result(), tag)
        return True


@dataclass(frozen=True, eq=False)
class EstimatorTag(ValueTag):
    parameter_taints: RuntimeTaintSet = frozenset()
    """The taints of the estimator's parameters, which persist when it is refitted."""
    fit_operation: TrackedOperation | None = None


@dataclass(frozen=True, eq=False)
class AccessorTag(ValueTag):
    """The tag of an accessor, such as `df.loc` or `df.groupby(key)`.

    Replaying `operation` creates the same accessor for the shadow value.
    """

    operation: TrackedOperation


def _is_container(value: object) -> bool:
    return isinstance(value, list | tuple | dict | type({}.values()) | type({}.items()))


def intersect_held_out_rows(inputs: Iterable[ShadowRows]) -> HeldOutRows:
    """Return the held-out rows that all `inputs` have in common."""
    held_out_sets = [rows.held_out for rows in inputs]
    smallest = min(held_out_sets, key=len)
    if all(
        held_out is smallest or np.array_equal(held_out.row_ids, smallest.row_ids)
        for held_out in held_out_sets
    ):
        return held_out_sets[0]
    return HeldOutRows(
        reduce(np.intersect1d, (held_out.row_ids for held_out in held_out_sets)), smallest.weight
    )


def has_same_rows(left: ShadowRows, right: ShadowRows) -> bool:
    """Return whether the real row ids match index by index. A synthetic row matches any row."""
    if left.row_ids is right.row_ids:
        return True
    if len(left.row_ids) != len(right.row_ids):
        return False
    return bool(np.all((left.row_ids == right.row_ids) | (left.row_ids < 0) | (right.row_ids < 0)))
