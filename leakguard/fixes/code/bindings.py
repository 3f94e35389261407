"""Computes scopes and reaching definitions. Results may include extra bindings but omit none."""

from bisect import bisect_right
from collections import defaultdict
from functools import cache

import libcst as cst

from leakguard.fixes.code.node_index import NodeIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_assignment_target,
    get_elements,
    get_root_expression,
    get_unpacked_targets,
    walk_tree,
)
from leakguard.parsing import SourceFile

_FUNCTION_NODE_TYPES = (cst.FunctionDef, cst.Lambda)
_SCOPE_NODE_TYPES = (*_FUNCTION_NODE_TYPES, cst.ClassDef, cst.BaseComp)
_UNPACKING_NODE_TYPES = (cst.Element, cst.StarredElement, cst.Tuple, cst.List)


class BindingIndex(NodeIndex):
    """An index of bindings: the `Name` nodes that are assigned, defined or imported."""

    def __init__(self, source: SourceFile) -> None:
        super().__init__(source)
        self._names_by_identifier: dict[str, list[cst.Name]] = defaultdict(list)
        for name in self.find_nodes(cst.Name):
            self._names_by_identifier[name.value].append(name)
        # Computed lazily and cached, because a repair queries few of the names.
        self.get_binding_node = cache(self._find_binding_node)
        self.get_occurrences = cache(self._find_occurrences)
        self._get_defining_scopes = cache(self._find_defining_scopes)
        self._get_ordered_bindings = cache(self._find_ordered_bindings)
        self._get_reads_by_binding = cache(self._group_reads_by_binding)

    def _find_occurrences(self, identifier: str) -> list[cst.Name]:
        return [
            name
            for name in self._names_by_identifier[identifier]
            if self.is_binding(name) or self.is_read(name)
        ]

    def _find_binding_node(self, name: cst.Name) -> Node | None:
        """Return the node that binds this occurrence of `name`, or None if it is not a binding."""
        if any(
            isinstance(ancestor, cst.Import | cst.ImportFrom)
            for ancestor in self.iter_ancestors(name)
        ):
            alias = next(
                (
                    ancestor
                    for ancestor in self.iter_ancestors(name)
                    if isinstance(ancestor, cst.ImportAlias)
                ),
                None,
            )
            bound_name = alias and (
                alias.asname.name if alias.asname else get_root_expression(alias.name)
            )
            return alias if bound_name is name else None
        node: Node = name
        while isinstance(parent := self.get_parent(node), _UNPACKING_NODE_TYPES):
            node = parent
        match parent:
            case cst.AssignTarget():
                return self.get_parent(parent)
            case cst.AnnAssign() | cst.AugAssign() | cst.For() | cst.CompFor() | cst.NamedExpr():
                return parent if parent.target is node else None
            case cst.Param() | cst.FunctionDef() | cst.ClassDef() | cst.AsName() | cst.MatchAs():
                return parent if parent.name is node else None
        return None

    def is_binding(self, name: cst.Name) -> bool:
        return self.get_binding_node(name) is not None

    def is_read(self, name: cst.Name) -> bool:
        match self.get_parent(name):
            case cst.Attribute(attr=label) | cst.Arg(keyword=label) if label is name:
                return False
        if isinstance(self.get_statement(name), cst.Import | cst.ImportFrom):
            return False
        return isinstance(self.get_binding_node(name), cst.AugAssign | None)

    def get_enclosing_scopes(self, node: Node) -> list[Node]:
        """Return the functions, classes and comprehensions that enclose `node`, innermost first."""
        path = [node, *self.iter_ancestors(node)]
        return [
            scope
            for depth, scope in enumerate(path[1:], 1)
            if isinstance(scope, _SCOPE_NODE_TYPES) and self._is_in_scope(scope, path[:depth])
        ]

    def _is_in_scope(self, scope: Node, path: list[Node]) -> bool:
        if isinstance(scope, cst.BaseComp):
            return scope.for_in.iter not in path
        is_parameter = isinstance(path[0], cst.Name) and isinstance(
            self.get_binding_node(path[0]), cst.Param
        )
        return is_parameter or path[-1] is getattr(scope, "body", None)

    def get_enclosing_function(self, node: Node) -> Node | None:
        return next(
            (
                scope
                for scope in self.get_enclosing_scopes(node)
                if isinstance(scope, _FUNCTION_NODE_TYPES)
            ),
            None,
        )

    def get_defining_scope(self, name: cst.Name) -> Node | None:
        """Return the scope that defines the variable `name`, or None for the module scope."""
        return self._get_defining_scopes(name.value).get(name)

    def _find_defining_scopes(self, identifier: str) -> dict[cst.Name, Node | None]:
        scopes_by_name = {
            name: self.get_enclosing_scopes(name) for name in self.get_occurrences(identifier)
        }
        binding_scopes = {
            scopes[0] for name, scopes in scopes_by_name.items() if scopes and self.is_binding(name)
        }
        binding_scopes -= {
            scopes[0]
            for name, scopes in scopes_by_name.items()
            if scopes and isinstance(self.get_parent(name), cst.NameItem)
        }
        defining_scopes = {}
        for name, scopes in scopes_by_name.items():
            visible_scopes = scopes[:1] + [
                scope for scope in scopes[1:] if not isinstance(scope, cst.ClassDef)
            ]
            defining_scopes[name] = next(
                (scope for scope in visible_scopes if scope in binding_scopes), None
            )
        return defining_scopes

    def is_deferred(self, name: cst.Name) -> bool:
        """Return whether `name` is non-local in a function, so that it may run at any time."""
        function, defining_scope = self.get_enclosing_function(name), self.get_defining_scope(name)
        return function is not None and (
            defining_scope is None or not self.is_ancestor_or_self(function, defining_scope)
        )

    def find_reaching_bindings(
        self, name: cst.Name, position: Node | None = None
    ) -> list[cst.Name]:
        """Return the bindings of `name` that may reach `position`, which defaults to `name`."""
        position, defining_scope = position or name, self.get_defining_scope(name)
        ordered, deferred = self._get_ordered_bindings(name.value, defining_scope)
        if isinstance(defining_scope, cst.BaseComp):
            return [*ordered, *deferred]
        end_index = bisect_right(
            ordered, self.get_start_offset(position), key=self._get_binding_offset
        )
        dominator_index = next(
            (
                i
                for i in reversed(range(end_index))
                if self._is_dominating_binding(ordered[i], position)
            ),
            None,
        )
        loops = [
            loop
            for loop in self.get_enclosing_loops(position)
            if dominator_index is None
            or not self.is_ancestor_or_self(loop, ordered[dominator_index])
        ]
        function = self.get_enclosing_function(position)
        if function is not None and (
            defining_scope is None or not self.is_ancestor_or_self(function, defining_scope)
        ):
            end_index = len(ordered)
        elif loops:
            end_index = bisect_right(
                ordered, self.get_end_offset(loops[-1]), key=self._get_binding_offset
            )
        return [*ordered[dominator_index or 0 : end_index], *deferred]

    def _find_ordered_bindings(
        self, identifier: str, defining_scope: Node | None
    ) -> tuple[list[cst.Name], list[cst.Name]]:
        """Return the variable's immediate bindings in execution order, and its deferred ones."""
        bindings = [
            name
            for name in self.get_occurrences(identifier)
            if self.is_binding(name) and self.get_defining_scope(name) is defining_scope
        ]
        ordered = sorted(
            (binding for binding in bindings if not self.is_deferred(binding)),
            key=self._get_binding_offset,
        )
        return ordered, [binding for binding in bindings if self.is_deferred(binding)]

    def _get_binding_offset(self, binding: cst.Name) -> int:
        binding_node = self.get_binding_node(binding)
        if isinstance(binding_node, cst.Assign | cst.AnnAssign | cst.AugAssign | cst.NamedExpr):
            return self.get_end_offset(binding_node)
        return self.get_end_offset(
            binding_node.iter if isinstance(binding_node, cst.For) else binding
        )

    def _is_dominating_binding(self, binding: cst.Name, position: Node) -> bool:
        """Return whether `binding` replaces all earlier bindings on every path to `position`."""
        binding_node = self.get_binding_node(binding)
        if isinstance(binding_node, cst.For):
            return self.is_ancestor_or_self(binding_node.body, position)
        if isinstance(binding_node, cst.NamedExpr | cst.MatchAs):
            return False
        return self.is_dominator(binding, position)

    def get_unique_binding(self, node: Node | None) -> cst.Name | None:
        """Return the only binding that reaches `node`, or None if there is not exactly one."""
        bindings = self.find_reaching_bindings(node) if isinstance(node, cst.Name) else []
        return bindings[0] if len(bindings) == 1 else None

    def get_reads(self, binding: cst.Name) -> list[cst.Name]:
        return self._get_reads_by_binding(binding.value).get(binding, [])

    def _group_reads_by_binding(self, identifier: str) -> dict[cst.Name, list[cst.Name]]:
        reads_by_binding = defaultdict(list)
        for read in filter(self.is_read, self.get_occurrences(identifier)):
            for binding in self.find_reaching_bindings(read):
                reads_by_binding[binding].append(read)
        return reads_by_binding

    def find_free_variables(self, node: Node) -> list[cst.Name]:
        """Return the reads in `node` of variables whose scope is outside `node`."""
        reads = (
            descendant
            for descendant in walk_tree(node)
            if isinstance(descendant, cst.Name) and self.is_read(descendant)
        )
        return [
            read
            for read in reads
            if not (
                (scope := self.get_defining_scope(read)) and self.is_ancestor_or_self(node, scope)
            )
        ]

    def get_assigned_value(self, binding: Expression) -> Expression | None:
        """Return the expression that the enclosing statement assigns to `binding`."""
        statement = self.get_statement(binding)
        if not isinstance(statement, cst.Assign | cst.AnnAssign):
            return None
        if get_assignment_target(statement) is binding:
            return statement.value
        pairs = zip(
            get_elements(get_assignment_target(statement)) or (),
            get_elements(statement.value) or (),
            strict=False,
        )
        return next((value for name, value in pairs if name is binding), None)

    def resolve_expression(self, node: Expression) -> Expression:
        """Return the expression that `node` refers to, following any chain of assignments."""
        seen = set()
        while (
            node not in seen
            and (name := self.get_unique_binding(node))
            and (value := self.get_assigned_value(name))
        ):
            seen.add(node)
            node = value
        return node

    def get_assigned_name(self, value: Node) -> cst.Name | None:
        """Return `x` in `x = value`."""
        name = get_assignment_target(self.get_parent(value))
        return name if isinstance(name, cst.Name) and name is not value else None

    def find_target_name(self, value: Node) -> cst.Name | None:
        """Return `x` in `x = value` or in `x, y = value, other`."""
        names = (
            target
            for target in get_unpacked_targets(self.get_statement(value))
            if isinstance(target, cst.Name)
        )
        return next((name for name in names if self.get_assigned_value(name) is value), None)
