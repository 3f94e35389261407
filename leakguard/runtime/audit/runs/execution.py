"""Executes the script once, in a process that exits afterwards."""

import builtins
import errno
import os
import random
import sys
import tempfile
import traceback
from contextlib import chdir
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

import numpy as np
from joblib import parallel_config

from leakguard.documents import UnreadableFileError, is_notebook, to_display_path
from leakguard.model.findings import Location
from leakguard.runtime.audit.handlers.dispatch import track_operation
from leakguard.runtime.audit.messages import RunRequest, RunResult
from leakguard.runtime.audit.profiling.fold_plan import add_fold_plan
from leakguard.runtime.audit.results import Refusal
from leakguard.runtime.audit.runs.compilation import (
    DISPLAY_FUNCTION_NAME,
    InstrumentingFinder,
    UserCodeFinder,
    seed_frameworks,
)
from leakguard.runtime.audit.runs.hooks import InstrumentationHooks
from leakguard.runtime.audit.runs.path_arguments import BIND_FUNCTION_NAME, PathRedirector
from leakguard.runtime.audit.runs.sandbox import use_anonymous_semaphores
from leakguard.runtime.audit.runs.split_point_search import SplitPointSearch, SplitSearchFinished
from leakguard.runtime.audit.runs.workspace import BlockedCallError, Workspace
from leakguard.runtime.audit.runs.write_guard import install_write_guard
from leakguard.runtime.audit.shadow.sites import HOOKS_NAME, SiteRegistry
from leakguard.runtime.audit.shadow.tracker import ShadowTracker
from leakguard.runtime.base.user_code import is_user_file

_DENIED_WRITE_HELP = "audit denies writes outside its copy of the project: use a relative path"


def execute_script(request: RunRequest, workspace: Workspace, run_directory: Path) -> RunResult:
    """Run the script in the mode of `request`. `run_directory` holds its temporary files."""
    output_path = _isolate_process(workspace, run_directory)
    redirector = PathRedirector(workspace)
    _seed_generators()
    if request.mode == "uninstrumented":
        setattr(builtins, BIND_FUNCTION_NAME, redirector.bind_call)
        error = _execute_cells(request, workspace, UserCodeFinder(workspace))
        return RunResult(
            _read_output(output_path), _create_failure_refusal(request, error) if error else None
        )
    sites = SiteRegistry()
    tracker = ShadowTracker(request, run_directory, track_operation, workspace.is_modified)
    split_search = SplitPointSearch(tracker) if request.mode == "split_search" else None
    hooks = InstrumentationHooks(sites, tracker, split_search, redirector)
    setattr(builtins, HOOKS_NAME, hooks)
    error = _execute_cells(request, workspace, InstrumentingFinder(workspace, sites))
    if split_search is not None:
        return RunResult(
            split_point=split_search.get_split_point(),
            locations_before_split=split_search.get_locations_before_split(),
        )
    location = hooks.last_location or Location(to_display_path(request.script), 1)
    output = _read_output(output_path)
    result = RunResult(
        output,
        failure=Refusal(location, _summarize_error(error)) if error else None,
        reported_scores=tracker.score_recorder.get_reported_scores(output),
        output_site_ids=frozenset(tracker.score_recorder.output_site_ids),
        notes=frozenset(tracker.notes),
    )
    if request.mode != "profiling":
        return replace(result, output="")
    return add_fold_plan(tracker, replace(result, executed_locations=hooks.executed_locations))


def _isolate_process(workspace: Workspace, run_directory: Path) -> Path:
    """Redirect output and temporary files to `run_directory`, and restrict writes.

    Return the path of the file that receives stdout and stderr.
    """
    output_path = run_directory / "output"
    descriptor = os.open(output_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for standard_descriptor in (1, 2):
        os.dup2(descriptor, standard_descriptor)
    (run_directory / "tmp").mkdir()
    os.environ["TMPDIR"] = tempfile.tempdir = str(run_directory / "tmp")
    for name in ("HOME", "USERPROFILE", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "PWD"):
        if (directory := Path(os.environ.get(name, ""))).is_absolute():
            os.environ[name] = str(workspace.to_private_path(directory))
    if sys.platform == "linux":
        use_anonymous_semaphores()
    install_write_guard(workspace)
    return output_path


def _seed_generators() -> None:
    """Seed the random generators, so that an unseeded script generates the same data every run."""
    random.seed(0)
    np.random.seed(0)
    seed_frameworks()
    seeds = count(1)
    create_generator = np.random.default_rng

    # The hooks identify this function by its `__name__`, which must match numpy's.
    def default_rng(seed: Any = None) -> np.random.Generator:
        return create_generator(next(seeds) if seed is None else seed)

    np.random.default_rng = default_rng


def _execute_cells(
    request: RunRequest, workspace: Workspace, finder: UserCodeFinder
) -> BaseException | None:
    script = workspace.to_private_path(request.script)
    working_directory = workspace.to_private_path(Path.cwd())
    sys.meta_path.insert(0, finder)
    main_module = sys.modules["__main__"] = ModuleType("__main__")
    sys.argv = [str(script), *request.arguments]
    sys.path.insert(0, str(script.parent))
    if is_notebook(request.script):
        working_directory = script.parent
        vars(builtins).update({DISPLAY_FUNCTION_NAME: display})
    else:
        main_module.__file__ = str(script)
    vars(builtins).setdefault("get_ipython", MagicMock())
    try:
        cells = finder.compile_file(request.script)
        # The runs already use all cores, and the hooks cannot observe other processes.
        with parallel_config(backend="sequential"), chdir(working_directory):
            for cell in cells:
                exec(cell, vars(main_module))
    except SystemExit as system_exit:
        return system_exit if system_exit.code else None
    except (Exception, SplitSearchFinished) as error:
        return error
    return None


def display(*values: object) -> None:
    for value in values:
        if value is not None:
            print(repr(value))


def _read_output(output_path: Path) -> str:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()
    return output_path.read_bytes().decode(errors="replace")


def _summarize_error(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"it exits with {error.code!r}"
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _create_failure_refusal(request: RunRequest, error: BaseException) -> Refusal:
    """Return a refusal with the traceback that `python script.py` would print for `error`."""
    location = Location(to_display_path(request.script), 1)
    if isinstance(error, UnreadableFileError):
        return Refusal(location, str(error))
    report = traceback.TracebackException.from_exception(error)
    runs_directory = str(Path(__file__).parent)
    frames = [frame for frame in report.stack if not frame.filename.startswith(runs_directory)]
    file_lines = [(frame.filename, frame.lineno) for frame in frames]
    if isinstance(error, SyntaxError) and error.filename:
        frames = [frame for frame in frames if is_user_file(frame.filename)]
        file_lines.append((error.filename, error.lineno))
    report.stack = traceback.StackSummary.from_list(frames)
    for file, line in file_lines:
        if is_user_file(file) and Path(file).is_absolute():
            path, _, cell = file.partition(":cell ")
            location = Location(
                to_display_path(Path(path)), line or 1, cell=int(cell) if cell else None
            )
    if blocked_call := _find_blocked_call(error):
        return Refusal(location, f"audit blocked this call: {blocked_call}", blocked_call.help)
    traceback_text = "" if isinstance(error, SystemExit) else "".join(report.format())
    help_text = _DENIED_WRITE_HELP if os.strerror(errno.EACCES) in str(error) else ""
    return Refusal(
        location, f"the script fails: {_summarize_error(error)}", help_text, traceback_text
    )


def _find_blocked_call(error: BaseException | None) -> BlockedCallError | None:
    while error is not None and not isinstance(error, BlockedCallError):
        error = error.__context__
    return error
