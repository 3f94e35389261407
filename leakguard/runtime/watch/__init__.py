"""Observes the fits and scores of a running program, and finds the leaks among them.

Imports `model`, `catalog`, `documents`, `project`, `lint`, `reporters`, `runtime.base` and
`runtime.data`, and neither the harness nor the audit.

`patching` routes library calls through `calls` to a handler in `training`, `transforming`,
`scoring`, `cross_validation` or `workers`. Handlers convert data to `HashedRows`, which `lineage`
traces back through earlier `outputs`. `classification` determines which rows of an evaluation were
fitted on, and `runtime.data.overlap` separates shared rows from chance duplicates. A `Recording`
collects one test's evaluations, and `findings` converts them to findings.
"""

from leakguard.runtime.watch.result import WatchResult
from leakguard.runtime.watch.session import LeakError, NothingWatchedWarning, Watch, watch

__all__ = ["LeakError", "NothingWatchedWarning", "Watch", "WatchResult", "watch"]
