"""Resolves a file's calls against the catalog, and finds where its values may change."""

import builtins
import re
import sys
from collections.abc import Collection
from functools import cached_property
from itertools import product

import libcst as cst
from libcst.helpers import get_full_name_for_node

from leakguard.catalog import Catalog, Entry
from leakguard.catalog.methods import (
    INCREMENTAL_FIT_METHODS,
    MUTATING_FUNCTIONS,
    MUTATING_METHODS,
    VIEW_CALLS,
)
from leakguard.fixes.code.bindings import BindingIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_assignment_target,
    get_callee_name,
    get_keyword_argument,
    get_method_receiver,
    get_unpacked_targets,
    is_constant,
    is_in_place,
    normalise_source,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.parsing import SourceFile

_MUTATING_METHODS = MUTATING_METHODS | INCREMENTAL_FIT_METHODS | {"set_params", "set_output"}
_REFLECTION_FUNCTIONS = ("eval", "exec", "globals", "locals")
_ALIASING_NODE_TYPES = (
    cst.Element,
    cst.DictElement,
    cst.Assign,
    cst.AnnAssign,
    cst.Return,
    cst.Yield,
)


class ProgramIndex(BindingIndex):
    def __init__(
        self, source: SourceFile, catalog: Catalog, unparsed_code: str = "", importer_code: str = ""
    ):
        """Index `source`.

        `unparsed_code` is the file's code that has no syntax tree, and `importer_code` is the code
        of the entry points that import the file.
        """
        super().__init__(source)
        self.catalog = catalog
        self._unparsed_code = unparsed_code
        self._importer_code = importer_code

    def get_qualified_name(self, node: Node) -> str | None:
        """Return the dotted name of the imported object that `node` refers to, or None."""
        if isinstance(node, cst.Attribute):
            base = self.get_qualified_name(node.value)
            return base and f"{base}.{node.attr.value}"
        if not isinstance(node, cst.Name):
            return None
        imported_names = {
            self.get_imported_name(binding) for binding in self.find_reaching_bindings(node)
        } or self._resolve_star_import(node.value)
        return imported_names.pop() if len(imported_names) == 1 else None

    def get_imported_name(self, binding: cst.Name) -> str | None:
        alias, statement = self.get_binding_node(binding), self.get_statement(binding)
        if not isinstance(alias, cst.ImportAlias):
            return None
        if isinstance(statement, cst.ImportFrom):
            return f"{get_module_name(statement)}.{alias.evaluated_name}"
        return alias.evaluated_name if alias.asname else binding.value

    def _resolve_star_import(self, identifier: str) -> set[str | None]:
        star_imports = (
            statement
            for statement in self.find_nodes(cst.ImportFrom)
            if isinstance(statement.names, cst.ImportStar)
        )
        names = [f"{get_module_name(statement)}.{identifier}" for statement in star_imports]
        return set([name for name in names if self.catalog.is_star_importable(name)][-1:])

    def get_catalog_entry(self, call: Node | None) -> Entry | None:
        name = self.get_qualified_name(call.func) if isinstance(call, cst.Call) else None
        return self.catalog.get_entry(name) if name else None

    def get_call_kind(self, call: Node | None) -> str | None:
        entry = self.get_catalog_entry(call)
        return entry.kind if entry else None

    def get_library_name(self, call: Node | None) -> str:
        """Return the callee's top-level package and name, such as `sklearn.PCA`.

        Import aliases are resolved. The result is empty if the callee is not imported.
        """
        name = self.get_qualified_name(call.func) if isinstance(call, cst.Call) else None
        return f"{name.partition('.')[0]}.{name.rpartition('.')[2]}" if name else ""

    def find_constructor_call(self, node: Expression) -> cst.Call | None:
        """Return the call that created `node`, following names and methods that return `self`."""
        seen = set()
        while node not in seen:
            seen.add(node)
            node = self.resolve_expression(node)
            node = get_method_receiver(node, "fit", "set_output", "set_params") or node
        return node if isinstance(node, cst.Call) else None

    def find_object_uses(self, node: Expression) -> list[Expression]:
        """Return every use of the estimator `node`, except assignments and bare expressions."""
        constructor = self.find_constructor_call(node)
        parameter = None if constructor else self.get_unique_binding(self.resolve_expression(node))
        pending: list[Expression] = (
            [*self.get_reads(parameter)] if parameter else [constructor or node]
        )
        seen, uses = set(), []
        while pending:
            if (expression := pending.pop()) in seen:
                continue
            seen.add(expression)
            if name := self.get_assigned_name(expression):
                self.require_known_uses(name)
                pending += self.get_reads(name)
            elif not isinstance(self.get_parent(expression), cst.Expr):
                uses.append(expression)
                pending += filter(
                    None, [self.get_method_call(expression, "fit", "set_output", "set_params")]
                )
        return sorted(uses, key=self.get_end_offset)

    def can_mutate_value(self, name: cst.Name) -> bool:
        """Return whether the read `name` may mutate its value, or pass it to code that may."""
        return self._can_write_value(name) or self.is_aliased(name)

    def _can_write_value(self, name: cst.Name) -> bool:
        node: Node = name
        while outer := self.get_attribute_access(node) or self.get_subscript(node):
            node = outer
        parent = self.get_parent(node)
        if isinstance(parent, cst.Call):
            return get_callee_name(parent) in _MUTATING_METHODS or is_in_place(parent)
        if call := self.get_enclosing_call(node):
            return (
                get_callee_name(call) in MUTATING_FUNCTIONS
                or get_keyword_argument(call, "out") is node
                or is_constant(get_keyword_argument(call, "copy"), "False")
                or (node is name and self._is_user_call(call))
            )
        return self.is_write_target(node)

    def find_view_mutation(
        self, name: cst.Name, first: Node, last: Node, ignored_nodes: Collection[Node] = ()
    ) -> cst.Name | None:
        """Return a write between `first` and `last` to a possible view or base of `name`."""
        for identifier in sorted(self._view_groups.get(name.value, set()) - {name.value}):
            for occurrence in self.get_occurrences(identifier):
                if (
                    (self.can_run_between(occurrence, first, last) or self.is_deferred(occurrence))
                    and not any(
                        self.is_ancestor_or_self(node, occurrence) for node in ignored_nodes
                    )
                    and (
                        self.is_read(occurrence)
                        or isinstance(self.get_parent(occurrence), cst.AugAssign)
                    )
                    and self._can_write_value(occurrence)
                ):
                    return occurrence
        return None

    @cached_property
    def _view_groups(self) -> dict[str, set[str]]:
        """Map each identifier to those that an assignment or loop may make views of one buffer."""
        pairs: list[tuple[Node, Expression]] = [
            (loop.target, loop.iter) for loop in self.find_nodes(cst.For)
        ]
        pairs += (
            (target, self.get_assigned_value(target) or assignment.value)
            for assignment in self.find_nodes(cst.Assign)
            for target in get_unpacked_targets(assignment)
        )
        groups: dict[str, set[str]] = {}
        for target, value in pairs:
            if isinstance(target, cst.Name) and (base := self._find_view_base(value)):
                group = groups.get(target.value, {target.value}) | groups.get(base, {base})
                groups.update(dict.fromkeys(group, group))
        return groups

    def _find_view_base(self, node: Expression) -> str | None:
        match node:
            case cst.Name() if not self.get_qualified_name(node):
                return node.value
            case cst.Attribute() | cst.Subscript():
                return self._find_view_base(node.value)
            case cst.Call() if get_callee_name(node) in VIEW_CALLS:
                is_function = self.get_library_name(node) and node.args
                return self._find_view_base(node.args[0].value if is_function else node.func)
        return None

    def is_write_target(self, node: Node) -> bool:
        while isinstance(parent := self.get_parent(node), cst.Element | cst.Tuple | cst.List):
            node = parent
        is_updated = isinstance(parent, cst.AugAssign) and parent.target is node
        return is_updated or isinstance(parent, cst.AssignTarget | cst.Del)

    def is_aliased(self, name: cst.Name) -> bool:
        """Return whether the read `name` gives its value an alias or stores it in a container."""
        parent = self.get_parent(name)
        container = self.get_parent(parent) if isinstance(parent, cst.Element) else None
        if container and (call := self.get_enclosing_call(container)):
            return self._is_user_call(call)
        return isinstance(parent, _ALIASING_NODE_TYPES)

    def _is_user_call(self, call: cst.Call) -> bool:
        """Return whether the callee may be user code, whose effects are not analysed."""
        if self.get_catalog_entry(call):
            return False
        if isinstance(call.func, cst.Name):
            is_display = call.func.value == "display" and not self.find_reaching_bindings(call.func)
            is_known_library = self.get_library_name(call).startswith(("collections.", "IPython."))
            return not (hasattr(builtins, call.func.value) or is_display or is_known_library)
        if package := self.get_library_name(call).partition(".")[0]:
            return package not in sys.stdlib_module_names and not self.catalog.has_library(package)
        return any(
            function.name.value == get_callee_name(call)
            for function in self.find_nodes(cst.FunctionDef)
        )

    def find_value_change(
        self, node: Node, position: Node, ignored_nodes: Collection[Node] = ()
    ) -> Node | None:
        """Return a name that may change the value of `node` if it is evaluated at `position`.

        Rebindings and mutations inside `ignored_nodes` are skipped.
        """

        def is_relevant(name: cst.Name) -> bool:
            return not any(
                self.is_ancestor_or_self(excluded, name) for excluded in (node, *ignored_nodes)
            )

        for name in self.find_free_variables(node):
            source_bindings, target_bindings = (
                self.find_reaching_bindings(name),
                self.find_reaching_bindings(name, position),
            )
            if (
                source_bindings
                and all(map(self.get_imported_name, source_bindings))
                and target_bindings
                and len(target_bindings) <= len(source_bindings)
            ):
                continue
            if self._is_out_of_scope(name, position) or (source_bindings and not target_bindings):
                return name
            if new_bindings := [
                binding
                for binding in target_bindings
                if binding not in source_bindings and is_relevant(binding)
            ]:
                return new_bindings[0]
            if later_bindings := [
                binding
                for binding in source_bindings
                if self.get_start_offset(binding) > self.get_start_offset(position)
                and binding not in target_bindings
            ]:
                return later_bindings[0]
            first, last = sorted((node, position), key=self.get_start_offset)
            for occurrence in filter(is_relevant, self.get_occurrences(name.value)):
                is_between = self._can_take_effect_between(occurrence, first, last) or (
                    self.is_deferred(occurrence)
                )
                scope = self.get_defining_scope(occurrence)
                is_same_variable = scope is self.get_defining_scope(name)
                if (
                    is_between
                    and is_same_variable
                    and self.is_read(occurrence)
                    and self.can_mutate_value(occurrence)
                ):
                    return occurrence
            if mutation := self.find_view_mutation(name, first, last, (node, *ignored_nodes)):
                return mutation
        return None

    def _can_take_effect_between(self, name: cst.Name, first: Node, last: Node) -> bool:
        """Return whether the occurrence `name` may take effect between `first` and `last`.

        An assignment's target precedes its value in the text, but is written after it is computed.
        """
        target = get_assignment_target(self.get_statement(last))
        if (
            target
            and self.is_ancestor_or_self(target, name)
            and not self.is_ancestor_or_self(target, last)
        ):
            return not all(
                self.is_ancestor_or_self(loop, first) for loop in self.get_enclosing_loops(last)
            )
        return self.can_run_between(name, first, last)

    def _is_out_of_scope(self, name: cst.Name, position: Node) -> bool:
        scopes, defining_scope = self.get_enclosing_scopes(position), self.get_defining_scope(name)
        inner_scopes = (
            scopes[: scopes.index(defining_scope)] if defining_scope in scopes else scopes
        )
        is_outside = defining_scope is not None and defining_scope not in scopes
        return is_outside or any(
            self.get_defining_scope(occurrence) in inner_scopes
            for occurrence in self.get_occurrences(name.value)
        )

    def require_stable_value(
        self, node: Node, position: Node, ignored_nodes: Collection[Node] = ()
    ) -> None:
        if change := self.find_value_change(node, position, ignored_nodes):
            raise RepairDeclinedError(
                f"{self.format_snippet(change)} is needed at {self.format_location(position)},"
                f" but may have a different value there: see {self.format_location(change)}"
            )

    def has_same_value(self, first: Expression, second: Expression) -> bool:
        """Return whether `first` and `second`, each evaluated where it is, are always equal."""
        pairs = product(
            self._get_equivalent_expressions(first), self._get_equivalent_expressions(second)
        )
        ordered_pairs = (sorted(pair, key=self.get_start_offset) for pair in pairs)
        return any(
            normalise_source(earlier) == normalise_source(later)
            and not self.find_value_change(earlier, later)
            for earlier, later in ordered_pairs
        )

    def _get_equivalent_expressions(self, node: Expression) -> list[Expression]:
        binding = self.get_unique_binding(node)
        value = binding and self.get_assigned_value(binding)
        if binding and value and not any(map(self.can_mutate_value, self.get_reads(binding))):
            return [node, value]
        return [node]

    def require_known_uses(self, name: cst.Name) -> None:
        """Decline if the variable `name` may have uses that are not in this index."""
        identifier, defining_scope = name.value, self.get_defining_scope(name)
        if isinstance(defining_scope, cst.ClassDef) or (
            self.is_binding(name) and self.is_deferred(name)
        ):
            raise RepairDeclinedError(f"`{identifier}` is shared with code outside its scope")
        name_pattern = re.compile(rf"(?<!\w){re.escape(identifier)}(?!\w)")
        if name_pattern.search(self._unparsed_code):
            raise RepairDeclinedError(
                f"`{identifier}` appears in a magic, or in a cell that does not parse"
            )
        if defining_scope is None and name_pattern.search(self._importer_code):
            raise RepairDeclinedError(f"`{identifier}` may be used by a file that imports this one")
        for occurrence in (
            occurrence
            for identifier in _REFLECTION_FUNCTIONS
            for occurrence in self.get_occurrences(identifier)
        ):
            if not self.find_reaching_bindings(occurrence) and (
                defining_scope is None or self.is_ancestor_or_self(defining_scope, occurrence)
            ):
                raise RepairDeclinedError(
                    f"`{occurrence.value}` at {self.format_location(occurrence)}"
                    f" may use `{identifier}`"
                )

    def create_other_use_error(self, node: Node) -> RepairDeclinedError:
        return RepairDeclinedError(
            f"{self.format_snippet(node)} has another use, at {self.format_location(node)}"
        )


def get_module_name(statement: cst.ImportFrom) -> str:
    name = get_full_name_for_node(statement.module) if statement.module else ""
    return "." * len(statement.relative) + (name or "")
