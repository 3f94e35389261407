"""Runs tasks through joblib, with ordered results and a progress bar."""

import sys
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from leakguard.runtime.base.errors import HarnessError

_PROGRESS_DELAY_SECONDS = 2.0
_LOG_INTERVAL_SECONDS = 5.0
_PROGRESS_BAR_FORMAT = "{desc}: {bar:30} {n_fmt}/{total_fmt}, {remaining} left"


@dataclass(frozen=True)
class TaskExecutor:
    """A task runner with `n_jobs` joblib workers.

    `progress=None` shows a bar on standard error after `_PROGRESS_DELAY_SECONDS`. `True` always
    shows it and `False` never does.
    """

    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.n_jobs == 0 or not isinstance(self.n_jobs, Integral | None):
            raise HarnessError(f"n_jobs must be a count of workers or -1, not {self.n_jobs!r}")

    @property
    def worker_count(self) -> int:
        return 1 if self.n_jobs == 1 else int(effective_n_jobs(self.n_jobs))

    def run_tasks[Result](
        self,
        function: Callable[..., Result],
        tasks: Iterable[tuple[Any, ...]],
        *,
        total: int,
        label: str,
    ) -> list[Result]:
        """Return `function(*task)` for each of `total` tasks."""
        return list(self.iter_results(function, tasks, total=total, label=label))

    def iter_results[Result](
        self,
        function: Callable[..., Result],
        tasks: Iterable[tuple[Any, ...]],
        *,
        total: int,
        label: str,
    ) -> Iterator[Result]:
        """Yield `function(*task)` for each task, in order. An error or Ctrl-C stops the workers."""
        if self.worker_count == 1:
            results = (function(*task) for task in tasks)
        else:
            results = _iter_parallel_results(function, tasks, self.n_jobs)
        with closing(results):
            if self.progress is False or sys.stderr is None:
                yield from results
                return
            with self._create_progress_bar(total, label) as bar:
                for result in results:
                    bar.update()
                    yield result

    def _create_progress_bar(self, total: int, label: str) -> Any:
        is_interactive = self.progress or "ipykernel" in sys.modules or sys.stderr.isatty()
        return tqdm(
            total=total,
            desc=label,
            delay=0 if self.progress else _PROGRESS_DELAY_SECONDS,
            mininterval=0.1 if is_interactive else _LOG_INTERVAL_SECONDS,
            leave=False,
            bar_format=_PROGRESS_BAR_FORMAT,
        )


SERIAL_EXECUTOR = TaskExecutor(n_jobs=1, progress=False)
"""The executor for work that already runs inside a task."""


def _iter_parallel_results[Result](
    function: Callable[..., Result], tasks: Iterable[tuple[Any, ...]], n_jobs: int | None
) -> Generator[Result]:
    calls = (delayed(function)(*task) for task in tasks)
    if not get_active_backend()[0].supports_return_generator:
        yield from Parallel(n_jobs=n_jobs)(calls)
        return
    results = Parallel(n_jobs=n_jobs, return_as="generator")(calls)
    try:
        for result in results:  # noqa: UP028 (`yield from` would close it outside the filter)
            yield result
    finally:
        # Closing kills busy workers. That is expected after Ctrl-C, so ignore joblib's warning.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            results.close()
