"""Under default settings, each leaky program is caught and each clean one passes."""

import ast

import pytest

from leakguard.model.rules import RULES


def expect_failure(request, reason):
    """Mark the rest of the test as a strict xfail. Assertions before this call must still pass."""
    request.applymarker(pytest.mark.xfail(strict=True, raises=AssertionError, reason=reason))


def test_case_is_well_formed(case):
    for path, source in [*case.files.items(), *case.clean_files.items()]:
        ast.parse(source, path)
    assert case.family == (RULES[case.code].family if case.code else "none")
    assert not case.misreported_as or RULES[case.misreported_as].family == case.family
    assert (case.files != case.clean_files) == bool(case.code)


def test_leak_is_found(leaky_case, collect_findings, request):
    findings = collect_findings(leaky_case.files)
    codes = {finding.code for finding in findings}
    if leaky_case.missed:
        assert leaky_case.family not in {finding.family for finding in findings}, "remove `missed`"
        expect_failure(request, "known false negative: see docs/analyser.md")
    elif leaky_case.misreported_as:
        assert leaky_case.misreported_as in codes, "update or remove `misreported_as`"
        expect_failure(request, f"reported as {leaky_case.misreported_as}")
    assert leaky_case.code in codes, leaky_case.why


def test_clean_program_passes(case, lint_program, request):
    report = lint_program(case.clean_files)
    statuses = {verdict.status for verdict in report.verdicts}
    assert [(finding.code, finding.cause) for finding in report.findings] == []
    assert "leaky" not in statuses, report.verdicts
    if case.inconclusive:
        expect_failure(request, "no evaluation has a `clean` verdict")
    assert "clean" in statuses, report.verdicts
