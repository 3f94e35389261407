"""The state of the other programs and of the frameworks that take part in one interpretation."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.state.values import AbstractValue
from leakguard.project.paths import PathPattern


class StageOutput(NamedTuple):
    """A value that another program writes."""

    value: AbstractValue
    site: CallSite


class AmbiguousWriters(NamedTuple):
    programs: tuple[str, ...]


@dataclass(slots=True)
class StageState:
    """The programs that write the files that the entry program reads."""

    is_following: bool = True
    has_skipped_reads: bool = False
    active_programs: list[str] = field(default_factory=list)
    """The readers that are waiting for the program that is being interpreted."""
    outputs: dict[tuple[str, bool], dict[PathPattern, StageOutput]] = field(default_factory=dict)
    """The writes of each program, by its path and whether only its main code was interpreted."""
    first_read_keys: dict[Hashable, Hashable] = field(default_factory=dict)
    keys_by_file_name: dict[str, set[str]] = field(default_factory=dict)
    """The configuration keys whose value ends with each file name."""


class PipelineNode(NamedTuple):
    """A Kedro node. `inputs` has the data set name of each positional or keyword argument."""

    function: AbstractValue
    inputs: dict[int | str, str]
    outputs: dict[int | str | None, str]
    """The data set name of each item of the result. The key None is the whole result."""
    site: CallSite


@dataclass(slots=True)
class FrameworkState:
    deferred_calls: list[Callable[[], object]] = field(default_factory=list)
    """The calls that a framework makes after the code that registered them has ended."""
    entry_started_at: int = 0
    """The timestamp of the running command or uncalled function, or 0 in the main code."""
    pipeline_nodes: dict[AbstractValue, PipelineNode] = field(default_factory=dict)
    """The nodes, by the value that the program holds."""
    inactive_nodes: set[AbstractValue] = field(default_factory=set)
    """The nodes that have run, or that are templates for nodes with other data sets."""
    configuration_nodes: dict[AbstractValue, dict[str, AbstractValue]] = field(default_factory=dict)
    """The entries of each mapping that was read from YAML."""
    training_jobs: list[dict[str, AbstractValue]] = field(default_factory=list)
    """The arguments of the Ray trainers whose training function is running."""
