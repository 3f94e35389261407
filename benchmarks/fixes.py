"""Measures how many findings `check --fix` repairs in a directory, and verifies the results.

    python benchmarks/fixes.py DIRECTORY [--reasons] [--diff] [--unsafe]

The benchmark edits a temporary copy. Exit status 1 means that a repair violated a guarantee in
docs/fixes.md.
"""

import argparse
import contextlib
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from leakguard.documents import read_document
from leakguard.documents.syntax import find_syntax_error
from leakguard.fixes import apply_fixes, plan_fixes
from leakguard.fixes.repairs import REPAIRS
from leakguard.lint import Options, lint
from leakguard.model.rules import RULES


def run_check(select=None):
    return lint(["."], Options(select=select, use_baseline=False, cache=False))


def count_findings(findings):
    return Counter((finding.place.path, finding.code) for finding in findings)


def count_syntax_errors(path):
    return sum(bool(find_syntax_error(cell.code)) for cell in read_document(Path(path)).cells)


def format_ratio(count, total):
    return f"{count} of {total} ({count / max(total, 1):.1%})"


def run_benchmark(arguments):
    start_time = time.process_time()
    report = run_check()
    check_seconds = time.process_time() - start_time
    plan = plan_fixes(report, unsafe=arguments.unsafe)
    planning_seconds = time.process_time() - start_time - check_seconds
    counts_before = count_findings(run_check(("ALL",)).findings)
    syntax_error_counts = {edit.path: count_syntax_errors(edit.path) for edit in plan.edits}
    write_errors = apply_fixes(plan)
    counts_after = count_findings(run_check(("ALL",)).findings)
    failure_counts = {
        "files that could not be written": len(write_errors),
        "files that no longer parse": sum(
            count_syntax_errors(path) > count for path, count in syntax_error_counts.items()
        ),
        "findings fixed but still reported": (
            counts_after - (counts_before - count_findings(plan.fixed))
        ).total(),
        "new findings, including notes": (counts_after - counts_before).total(),
        "files that a second run changes": len(plan_fixes(run_check()).edits),
        "internal errors": sum("internal error" in reason for reason in plan.declined.values()),
    }
    print_results(report, plan, arguments)
    time_ratio = planning_seconds / check_seconds
    print(f"\nplanning the repairs takes {time_ratio:.1f}x the CPU time of the check")
    for label, count in failure_counts.items():
        print(f"{label}: {count}")
    return int(any(failure_counts.values()))


def print_results(report, plan, arguments):
    if arguments.diff:
        print(*(edit.diff for edit in plan.edits), sep="")
    if arguments.reasons:
        templates = (re.sub(r"`.*?`|\d+", "_", message) for message in plan.declined.values())
        for reason, count in Counter(templates).most_common():
            print(f"{count:4} {reason}")
    found_counts, fixed_counts = (
        Counter(finding.code for finding in findings) for findings in (report.findings, plan.fixed)
    )
    for code in sorted(found_counts.keys() & REPAIRS.keys()):
        print(
            f"{code} {RULES[code].family:14}{format_ratio(fixed_counts[code], found_counts[code])}"
        )
    print(f"all findings: {format_ratio(fixed_counts.total(), found_counts.total())}")
    leaky_paths = {finding.place.path for finding in report.findings}
    print(
        f"files with a finding that were changed: {format_ratio(len(plan.edits), len(leaky_paths))}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--reasons", action="store_true", help="count the reasons for declining")
    parser.add_argument("--diff", action="store_true", help="show every repair")
    parser.add_argument("--unsafe", action="store_true", help="include the unsafe repairs")
    arguments = parser.parse_args()
    if not arguments.directory.is_dir():
        parser.error(f"{arguments.directory} is not a directory")
    with tempfile.TemporaryDirectory() as temporary_directory:
        working_copy = shutil.copytree(
            arguments.directory, Path(temporary_directory, "copy"), copy_function=shutil.copyfile
        )
        with contextlib.chdir(working_copy):
            return run_benchmark(arguments)


if __name__ == "__main__":
    sys.exit(main())
