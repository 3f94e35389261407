"""Instrumentation sites: the locations in the user's code that call the hooks."""

from collections.abc import Mapping
from dataclasses import dataclass

from leakguard.model.findings import Location

HOOKS_NAME = "_leakguard_"
"""The name under which instrumented code finds the hooks."""


@dataclass(frozen=True, slots=True)
class LoopMetadata:
    """The properties of a loop that are known from its source code."""

    accumulator_names: frozenset[str] = frozenset()
    """The variables that the loop body adds to."""
    is_replayable: bool = True
    """Whether the body can be replayed on held-out rows: it has no fit call and no early exit."""
    uses_index: bool = False
    """Whether the loop variable is used in a subscript, as in `X[i]`."""
    is_training: bool = False
    """Whether every iteration calls `backward`."""
    windowed_names: tuple[str, ...] = ()
    """The variables whose sliding windows the loop collects, as in `X.append(data[i : i + 5])`."""


@dataclass(frozen=True, slots=True)
class InstrumentationSite:
    site_id: int
    location: Location
    name: str = ""
    """The name of the attribute, method or operator."""
    loop: LoopMetadata | None = None


class SiteRegistry(dict[int, InstrumentationSite]):
    def __init__(self) -> None:
        super().__init__()
        self.files: set[str] = set()

    def register_file(self, file: str, sites: Mapping[int, InstrumentationSite]) -> None:
        self.files.add(file)
        self.update(sites)
