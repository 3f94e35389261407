"""Renders a report as JUnit XML: a test case for each issue, error and file without either."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from leakguard.lint.report import Report
from leakguard.reporters.issues import iter_issues, to_repository_path
from leakguard.reporters.terminal import escape_terminal_text, format_location


def render_junit(report: Report) -> str:
    suite = Element("testsuite", name="leakguard")
    reported_paths = set()

    def add_test_case(path: str, name: str) -> Element:
        reported_paths.add(path)
        class_name = escape_terminal_text(to_repository_path(path))
        return SubElement(suite, "testcase", classname=class_name, name=name)

    for issue in iter_issues(report):
        case = add_test_case(issue.location.path, f"{issue.code} {format_location(issue.location)}")
        tag = "failure" if issue.is_failure else "skipped"
        SubElement(case, tag, type=issue.severity, message=issue.message).text = "\n".join(
            issue.details
        )
    for tag, diagnostics in (("failure", report.errors), ("skipped", report.skipped)):
        for diagnostic in diagnostics:
            case = add_test_case(diagnostic.path, f"unchecked {format_location(diagnostic)}")
            SubElement(
                case, tag, type="unchecked", message=escape_terminal_text(diagnostic.message)
            )
    for path in report.files:
        if path not in reported_paths:
            add_test_case(path, "leakguard")
    counts = {
        "tests": str(len(suite)),
        "failures": str(len(suite.findall("*/failure"))),
        "errors": "0",
    }
    suite.attrib |= counts | {"skipped": str(len(suite.findall("*/skipped")))}
    root = Element("testsuites", counts, name="leakguard")
    root.append(suite)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
