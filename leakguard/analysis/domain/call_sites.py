"""Call sites: the syntax node, time and caller of an operation."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(slots=True, unsafe_hash=True)  # Never mutated; `frozen` triples the construction cost.
class CallSite:
    """One execution of a syntax node. Executions of the same node compare equal.

    Computing a line number is slow, so only reported sites are resolved to a `Location`.
    """

    node: object
    unit: object = field(compare=False)
    """The `SourceUnit` that contains `node`."""
    timestamp: int = field(compare=False)
    caller: CallSite | None = field(compare=False)

    def iter_call_stack(self) -> Iterator[CallSite]:
        """Yield this site, then each of its callers."""
        site: CallSite | None = self
        while site:
            yield site
            site = site.caller


class SiteText(NamedTuple):
    """The words that the author wrote at a site."""

    operands: tuple[str, ...] = ()
    """The source text of the variables that are its arguments."""
    labels: tuple[str, ...] = ()
    """Its string literals, except subscript keys."""
