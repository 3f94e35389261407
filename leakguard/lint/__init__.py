"""Runs the analysis on paths: workers, result cache, suppressions and baselines.

Imports `model`, `catalog`, `documents`, `project` and `analysis`. Imports `analysis`, and therefore
libcst, only when a file must be analysed, so a fully cached run does not load it.
"""

from leakguard.lint.merging import get_involved_paths
from leakguard.lint.options import Options
from leakguard.lint.report import Report
from leakguard.lint.run import lint, triage_findings
from leakguard.project import ConfigError

__all__ = ["ConfigError", "Options", "Report", "get_involved_paths", "lint", "triage_findings"]
