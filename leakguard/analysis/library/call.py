"""The arguments of one library call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import get_constant, resolve_value
from leakguard.analysis.state.table_state import TableState
from leakguard.analysis.state.values import NONE, AbstractValue, Constant
from leakguard.analysis.transfer.mutation import write_subscript
from leakguard.analysis.transfer.tables import to_table_state, to_table_value
from leakguard.catalog import Entry
from leakguard.catalog.signatures import bind_arguments, parse_parameters

_FIRST_PARAMETER_NAMES = (
    "data",
    "X",
    "x",
    "a",
    "objs",
    "left",
    "frame",
    "dataset",
    "input",
    "arrays",
    "sentences",
)


@dataclass(frozen=True, slots=True)
class LibraryCall:
    """A call of a library function or method. A table method's receiver is `args[0]`."""

    context: Context
    entry: Entry
    name: str
    args: Sequence[AbstractValue]
    kwargs: Mapping[str, AbstractValue]

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def all_arguments(self) -> list[AbstractValue]:
        return [*self.args, *self.kwargs.values()]

    @property
    def first_argument(self) -> AbstractValue:
        return self.get_argument(0, *_FIRST_PARAMETER_NAMES) or NONE

    @property
    def other_arguments(self) -> list[AbstractValue]:
        first = self.first_argument
        return [value for value in self.all_arguments if resolve_value(value) is not first]

    @property
    def input_table(self) -> TableState:
        return to_table_state(self.context, self.first_argument)

    def get_argument(self, position: int | None, *names: str) -> AbstractValue | None:
        """Return the argument named in `names` or at `position`, unless it is absent or None."""
        value = None
        if self.kwargs:
            value = next((self.kwargs[name] for name in names if name in self.kwargs), None)
        if value is None and position is not None and position < len(self.args):
            value = self.args[position]
        return None if value is None or value == NONE else resolve_value(value)

    def get_catalog_argument(self, name: str) -> AbstractValue | None:
        """Return the argument that has the role `name` in `entry.arguments`."""
        parameters = parse_parameters(self.entry.arguments)
        return self.get_argument(
            next((p.position for p in parameters if p.role == name), None), name
        )

    def bind_parameters(self) -> LibraryCall:
        """Return the call with the roles and defaults of `entry.arguments` as its keywords.

        The first argument stays positional, as do all if there are more than `entry` declares.
        """
        arguments = self.entry.arguments
        if not arguments:
            return self
        parameters = parse_parameters(arguments)
        bound = bind_arguments(arguments, self.args, self.kwargs)
        positional_count = sum(parameter.position is not None for parameter in parameters)
        args = self.args[:1] if len(self.args) <= positional_count else self.args
        kwargs = {
            parameter.role: Constant(parameter.default)
            for parameter in parameters
            if parameter.default is not None
        } | bound
        for role in bind_arguments(arguments, args, {}):
            del kwargs[role]
        return replace(self, args=args, kwargs=kwargs)

    def get_constant_argument(self, position: int | None, *names: str) -> object:
        return get_constant(self.get_argument(position, *names))

    def apply_result(self, state: TableState) -> AbstractValue:
        """Return `state` as a new table, or store it in the first argument of an in-place call."""
        if not self.entry.in_place and self.get_constant_argument(None, "inplace") is not True:
            return self.context.create_table(state)
        table = to_table_value(self.context, self.first_argument)
        self.context.heap.set_attribute(table, "state", state)
        if table.view_of and table.view_of[0].state.rows == state.rows:
            write_subscript(self.context, *table.view_of, self.context.create_table(state))
        # In pandas 3, `fillna(inplace=True)` and similar methods return their receiver.
        return NONE if self.entry.in_place else table
