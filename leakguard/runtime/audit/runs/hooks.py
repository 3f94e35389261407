"""The hooks that instrumented code calls. Each executes an operation and tracks it if needed."""

import inspect
import math
import operator
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from leakguard.catalog import Entry
from leakguard.catalog.methods import OUTPUT_CALLS
from leakguard.model.findings import Location
from leakguard.runtime.audit.handlers import (
    constructors,
    dispatch,
    iterators,
    loops,
    networks,
    passive,
    window_loops,
)
from leakguard.runtime.audit.runs.inline_data import InlineDataSplitter
from leakguard.runtime.audit.runs.path_arguments import PathRedirector, get_text_attribute
from leakguard.runtime.audit.runs.split_point_search import SplitPointSearch
from leakguard.runtime.audit.shadow.operation import TrackedOperation
from leakguard.runtime.audit.shadow.sites import InstrumentationSite, SiteRegistry
from leakguard.runtime.audit.shadow.tags import IteratorTag
from leakguard.runtime.audit.shadow.tracker import ShadowTracker
from leakguard.runtime.data import containers

# These builtins are not wrapped: they read the caller's frame, or only inspect a value.
_UNWRAPPED_BUILTIN_IDS = frozenset(
    map(id, (super, locals, globals, vars, dir, eval, exec, isinstance, type, id, hasattr, next))
)
_PRIMITIVE_TYPES = frozenset({int, float, str, bool})
_RANDOM_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState)
_CONCATENATORS = {id(np.r_): np.concatenate, id(np.c_): np.column_stack}


def _is_output_call(operation: TrackedOperation) -> bool:
    if operation.name == "__mod__":
        return isinstance(operation.first_argument, str)
    is_logarithm = operation.function in (np.log, math.log)
    return (
        operation.name in OUTPUT_CALLS and operation.syntax_form != "attribute" and not is_logarithm
    )


class _SubscriptKeyBuilder:
    def __getitem__(self, key: Any) -> Any:
        return key


class _AssignmentProxy:
    """A proxy for `owner` in the target of an assignment or a `del` statement."""

    execute_operation: Callable[..., Any]
    owner: Any

    def __init__(self, execute_operation: Callable[..., Any], owner: Any) -> None:
        vars(self).update(execute_operation=execute_operation, owner=owner)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.execute_operation("__setitem__", operator.setitem, (self.owner, key, value))

    def __delitem__(self, key: Any) -> None:
        self.execute_operation("__delitem__", operator.delitem, (self.owner, key))

    def __setattr__(self, name: str, value: Any) -> None:
        self.execute_operation("__setattr__", setattr, (self.owner, name, value))

    def __delattr__(self, name: str) -> None:
        delattr(self.owner, name)


class InstrumentationHooks:
    key_builder = _SubscriptKeyBuilder()

    def __init__(
        self,
        sites: SiteRegistry,
        tracker: ShadowTracker,
        split_search: SplitPointSearch | None,
        redirector: PathRedirector,
    ) -> None:
        self._redirector = redirector
        self._sites, self._tracker, self._split_search = sites, tracker, split_search
        self._tags = tracker.tags
        self._inline_splitter = (
            InlineDataSplitter(tracker, sites) if tracker.request.split_point else None
        )
        self._thread_id = threading.get_ident()
        self._loop_state = threading.local()
        self._last_site: InstrumentationSite | None = None
        self._executed_site_ids: set[int] = set()

    @property
    def executed_locations(self) -> frozenset[Location]:
        return frozenset(self._sites[site_id].location for site_id in self._executed_site_ids)

    @property
    def last_location(self) -> Location | None:
        return self._last_site.location if self._last_site else None

    def apply_operator(self, site_id: int, *operands: Any) -> Any:
        site = self._sites[site_id]
        function = getattr(operator, site.name)
        if type(operands[0]) in _PRIMITIVE_TYPES and type(operands[-1]) in _PRIMITIVE_TYPES:
            tags_by_id = self._tags.by_id
            if id(operands[0]) not in tags_by_id and id(operands[-1]) not in tags_by_id:
                return function(*operands)
        return self._execute_operation(site, site.name, function, operands)

    def get_attribute(self, site_id: int, owner: Any) -> Any:
        site = self._sites[site_id]
        if isinstance(owner, ModuleType | dict | tuple) or self._is_user_defined(type(owner)):
            return getattr(owner, site.name)
        return self._execute_operation(
            site, site.name, operator.attrgetter(site.name), (owner,), syntax_form="attribute"
        )

    def get_item(self, site_id: int, owner: Any, key: Any) -> Any:
        site = self._sites[site_id]
        if (
            id(owner) in _CONCATENATORS
            and isinstance(key, tuple)
            and all(map(containers.get_shape, key))
        ):
            return self.wrap_function(site_id, _CONCATENATORS[id(owner)])(key)
        if self._is_user_defined(type(owner)):
            return owner[key]
        return self._execute_operation(site, "__getitem__", operator.getitem, (owner, key))

    def wrap_target(self, site_id: int, owner: Any) -> _AssignmentProxy:
        return _AssignmentProxy(partial(self._execute_operation, self._sites[site_id]), owner)

    def update_item(self, site_id: int, owner: Any, key: Any, value: Any) -> None:
        if self._split_search is not None:
            self._split_search.expect_write()
        self.wrap_target(site_id, owner)[key] = self.apply_operator(
            site_id, self.get_item(site_id, owner, key), value
        )

    def wrap_function(self, site_id: int, function: Any) -> Any:
        if networks.is_network_object(function) and self._is_active():
            return self._create_method_wrapper(self._sites[site_id], function, "__call__")
        if id(function) in _UNWRAPPED_BUILTIN_IDS or self._is_user_defined(function):
            return function
        function = self._redirector.redirect_receiver(function)
        name = get_text_attribute(function, "__name__") or "__call__"
        owner = getattr(function, "__self__", None)
        if self._tags.get_tag(owner) is not None:
            return self._create_method_wrapper(self._sites[site_id], owner, name)
        module = (
            "numpy.random"
            if isinstance(owner, _RANDOM_GENERATOR_TYPES)
            else getattr(function, "__module__", None)
        )
        public_parts = [part for part in str(module).split(".") if not part.startswith("_")]
        entry = self._tracker.catalog.get_entry(".".join([*public_parts, name]))
        site = self._sites[site_id]
        return lambda *args, **kwargs: self._execute_operation(
            site,
            name,
            function,
            *self._redirector.redirect_arguments(function, args, kwargs),
            entry,
            "function",
        )

    def wrap_method(self, site_id: int, owner: Any) -> Any:
        site = self._sites[site_id]
        bound_method = getattr(owner, site.name)
        if site.name == "forward" and networks.is_network_object(owner):
            return self._create_method_wrapper(site, owner, site.name)
        if (
            networks.is_network_object(bound_method)
            or isinstance(owner, (ModuleType, type, super, Path, *_RANDOM_GENERATOR_TYPES))
            or self._is_user_defined(bound_method)
        ):
            return self.wrap_function(site_id, bound_method)
        return self._create_method_wrapper(site, owner, site.name)

    def _create_method_wrapper(self, site: InstrumentationSite, owner: Any, name: str) -> Any:
        is_table = bool(containers.get_shape(owner)) or type(owner).__module__.startswith("pandas")
        entry = self._tracker.catalog.get_method_entry(name) if is_table else None

        def call_method(receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(receiver, name)(*args, **kwargs)

        def call_tracked_method(*args: Any, **kwargs: Any) -> Any:
            method = getattr(owner, name, None)
            new_args, kwargs = self._redirector.redirect_arguments(method, args, kwargs)
            if is_table and name in ("query", "eval"):  # `@name` refers to the caller's variables.
                frame = sys._getframe(1)
                kwargs = {
                    "local_dict": dict(frame.f_locals),
                    "global_dict": frame.f_globals,
                    **kwargs,
                }
            return self._execute_operation(
                site, name, call_method, (owner, *new_args), kwargs, entry, "method"
            )

        return call_tracked_method

    def record_output(self, site_id: int, value: Any) -> Any:
        if self._is_active():
            self._tracker.score_recorder.record_output(self._sites[site_id], [value])
        return value

    def wrap_iterable(self, site_id: int, value: Any) -> Any:
        if not self._is_active():
            passive.record_reads(self._tracker, self._sites[site_id], [value])
            return value
        return iterators.wrap_iterable(
            self._tracker, self._sites[site_id], self._resolve_value(value)
        )

    def evaluate_comprehension(
        self, site_id: int, function: Callable[[Any], Any], iterable: Any
    ) -> Any:
        site = self._sites[site_id]
        table, state = self._resolve_iterable(site, iterable, sys._getframe(1))
        if state is None:
            return function(self.wrap_iterable(site_id, table))
        items = loops.evaluate_comprehension(state, function)
        return (
            items
            if isinstance(function(()), list)
            else self._tags.set_tag(iter(items), IteratorTag(frozenset(), items))
        )

    def enter_loop(self, site_id: int, iterable: Any) -> AbstractContextManager[Any]:
        site = self._sites[site_id]
        is_training = site.loop is not None and site.loop.is_training
        networks.get_network_state(self._tracker).is_entering_training_loop = is_training
        table, state = self._resolve_iterable(site, iterable, sys._getframe(1))
        if state is None:
            self._loop_state.next = self.wrap_iterable(site_id, table)
            return nullcontext()
        loop = loops.RowLoopContext(state, sys._getframe(1))
        self._loop_state.next = loop
        return loop

    def pop_loop_iterable(self) -> Any:
        return vars(self._loop_state).pop("next")

    def _resolve_iterable(
        self, site: InstrumentationSite, iterable: Any, frame: FrameType
    ) -> tuple[Any, loops.RowLoopState | None]:
        """Return the value to iterate over, and the loop's state if it can be replayed."""
        if not self._is_active() or site.loop is None:
            return iterable, None
        operation = TrackedOperation(
            self._tracker, site, "__loop__", lambda value: value, (iterable,)
        )
        windowed_tables = window_loops.find_windowed_tables(site.loop, iterable, frame)
        if self._split_search is not None:
            for series in windowed_tables:
                self._split_search.observe_operation(
                    operation.derive_operation("rolling", len, series)
                )
            return self._split_search.observe_operation(operation), None
        if self._inline_splitter is not None:
            self._inline_splitter.prepare_arguments(operation)
        table = self._resolve_value(operation.first_argument)
        if isinstance(table, range) and site.loop.uses_index and not self._tags.get_tag(table):
            table = constructors.rescale_literal_range(self._tracker, table)
        rows = self._tags.get_row_tag(table)
        for series in () if rows else windowed_tables:
            series_rows = self._tags.get_row_tag(self._resolve_value(series))
            if series_rows and not series_rows.row_axis:
                return table, window_loops.WindowLoopState(self._tracker, site, table, series_rows)
        if (
            rows
            and site.loop.is_replayable
            and not rows.row_axis
            and not containers.is_dataframe(table)
            and len(rows.row_ids) > 1
        ):
            return table, loops.RowLoopState(self._tracker, site, table, rows)
        return table, None

    def _resolve_value(self, value: Any) -> Any:
        tag = self._tags.get_tag(value)
        if isinstance(tag, IteratorTag) and operator.length_hint(value) == len(tag.items):
            return tag.items
        return self._inline_splitter.get_split_table(value) if self._inline_splitter else value

    def _is_active(self) -> bool:
        return self._tracker.passive_taints is None and threading.get_ident() == self._thread_id

    def _is_user_defined(self, function: Any) -> bool:
        if isinstance(function, type):
            file = getattr(sys.modules.get(function.__module__), "__file__", None)
            return function.__module__ == "__main__" or file in self._sites.files
        while isinstance(function, partial):
            function = function.func
        if inspect.isroutine(function):
            code = getattr(
                inspect.unwrap(getattr(function, "__func__", function)), "__code__", None
            )
            return code is not None and code.co_filename in self._sites.files
        return self._is_user_defined(type(function))

    def _execute_operation(
        self,
        site: InstrumentationSite,
        name: str,
        function: Callable[..., Any],
        args: Any,
        kwargs: dict[str, Any] | None = None,
        entry: Entry | None = None,
        syntax_form: str = "operator",
    ) -> Any:
        kwargs = kwargs or {}
        self._executed_site_ids.add(site.site_id)
        if not self._is_active():
            args = self._inline_splitter.replace_tables(args) if self._inline_splitter else args
            return passive.execute_operation(self._tracker, site, name, function, args, kwargs)
        self._last_site = site
        operation = TrackedOperation(
            self._tracker, site, name, function, args, kwargs, entry=entry, syntax_form=syntax_form
        )
        if self._split_search is not None:
            return self._split_search.observe_operation(operation)
        if self._inline_splitter is not None:
            self._inline_splitter.prepare_arguments(operation)
        operation.args = [self._resolve_value(argument) for argument in operation.args]
        if _is_output_call(operation):
            self._tracker.score_recorder.record_output(
                site, [*operation.args, *operation.kwargs.values()]
            )
            if operation.kind != "save" and not operation.accessor_chain:
                return function(*operation.args, **operation.kwargs)
        if passive.is_item_access(operation):
            return passive.execute_item_access(operation)
        if operation.tagged_inputs or dispatch.is_tracked_without_tags(operation):
            return dispatch.track_operation(operation)
        return function(*operation.args, **operation.kwargs)
