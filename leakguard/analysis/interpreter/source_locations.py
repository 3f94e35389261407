"""Maps call sites to source locations and to the names in the user's code."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import libcst as cst

from leakguard.analysis.domain.call_sites import CallSite, SiteText
from leakguard.analysis.state.values import SourceUnit
from leakguard.model.findings import Location
from leakguard.parsing import ParsedCell, SourceFile

_MAX_OPERAND_NAMES = 2
_MAX_NAME_LENGTH = 40


def resolve_locations(sites: Iterable[CallSite]) -> dict[CallSite, Location]:
    sites_by_cell: dict[tuple[SourceFile, ParsedCell], dict[cst.CSTNode, CallSite]] = defaultdict(
        dict
    )
    statements = set()
    for site in sites:
        if isinstance(site.unit, SourceUnit) and isinstance(site.node, cst.CSTNode):
            sites_by_cell[site.unit.source, site.unit.cell][site.node] = site
            statements.add(site.unit.statement)
    return {
        nodes[node]: location
        for (source, cell), nodes in sites_by_cell.items()
        for node, location in source.locate_nodes(cell, nodes, statements).items()
    }


def get_site_source(site: CallSite) -> SourceFile | None:
    return site.unit.source if isinstance(site.unit, SourceUnit) else None


def format_site_name(site: CallSite) -> str:
    """Format the name of the callee or variable at `site`, such as "`model.fit`"."""
    node = site.node
    if isinstance(node, cst.Assign) and isinstance(node.targets[0].target, cst.Tuple | cst.List):
        node = node.value  # The site of an unpacked value is the whole assignment.
    if isinstance(node, cst.Param):
        node = node.name
    if isinstance(node, cst.Call):
        node = node.func
    parts: list[str] = []
    while isinstance(node, cst.Attribute):
        parts.append(node.attr.value)
        node = node.value
    if isinstance(node, cst.Name):
        parts.append(node.value)
    return f"`{'.'.join(reversed(parts))}`" if parts else "the expression"


def get_site_text(site: CallSite) -> SiteText:
    return SiteText(tuple(_iter_operand_names(site.node)), tuple(_iter_labels(site.node)))


def _iter_labels(node: object) -> Iterator[str]:
    match node:
        case cst.SimpleString():
            yield node.raw_value
        case cst.FormattedString(parts=parts):
            yield " ".join(
                part.value for part in parts if isinstance(part, cst.FormattedStringText)
            )
        case cst.Call(func=function, args=args):
            yield from _iter_labels(function)
            for arg in args:
                yield from _iter_labels(arg.value)
        case cst.BinaryOperation(left=left, right=right):
            yield from (*_iter_labels(left), *_iter_labels(right))
        case cst.ConcatenatedString(left=left_string, right=right_string):
            yield from (*_iter_labels(left_string), *_iter_labels(right_string))
        case cst.Attribute(value=value):
            yield from _iter_labels(value)


def is_training_step(site: CallSite) -> bool:
    """Return whether `site` differentiates a loss, in which case its operands are not the data."""
    match site.node:
        case cst.Call(func=cst.Attribute(attr=cst.Name(value=name))):
            return name in ("backward", "gradient", "minimize", "step", "run", "train")
    return False


def format_operand_names(site: CallSite, default: str = "the data") -> str:
    """Format the names of the operands at `site`, such as "`X` and `y`"."""
    names = list(
        dict.fromkeys(
            name for name in _iter_operand_names(site.node) if len(name) <= _MAX_NAME_LENGTH
        )
    )
    return " and ".join(f"`{name}`" for name in names[:_MAX_OPERAND_NAMES]) or default


def _iter_operand_names(node: object) -> Iterator[str]:
    if isinstance(node, cst.BinaryOperation):
        for operand in (node.left, node.right):
            yield from (
                [name.removesuffix(".T")]
                if (name := _format_variable_reference(operand))
                else _iter_operand_names(operand)
            )
    elif isinstance(node, cst.Call):
        values = [
            arg.value
            for arg in node.args
            if not arg.keyword or arg.keyword.value in ("X", "x", "y")
        ]
        if len(values) == 1 and isinstance(values[0], cst.List | cst.Tuple):
            values = [element.value for element in values[0].elements]
        names = [name for value in values if (name := _format_variable_reference(value))]
        if not names and isinstance(node.func, cst.Attribute):
            names = (
                [name]
                if (name := _format_variable_reference(node.func.value))
                else [*_iter_operand_names(node.func.value)]
            )
        yield from names
    elif isinstance(node, cst.Subscript | cst.Attribute):
        yield from _iter_operand_names(node.value)


def _format_variable_reference(node: cst.BaseExpression) -> str | None:
    """Return the source text of a variable or of its attribute or subscript, otherwise None."""
    root = node
    while isinstance(root, cst.Attribute | cst.Subscript):
        root = root.value
    if not isinstance(root, cst.Name) or root.value in ("True", "False", "None"):
        return None
    return " ".join(cst.Module([]).code_for_node(node).split())
