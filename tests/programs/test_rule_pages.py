"""Each rule has a page, and the page's examples produce the documented findings."""

import re
from importlib.resources import files

import pytest

from leakguard.model.rules import RULES

HEADINGS = ["What it finds", "Why it matters", "Leaky", "Clean", "Not reported"]
PAGES = {
    page.name.removesuffix(".md"): page.read_text(encoding="utf-8")
    for page in files("leakguard.rules").iterdir()
    if re.fullmatch(r"LG\d+\.md", page.name)
}


def split_sections(page):
    _, *parts = re.split(r"^## (.+)\n", page, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def extract_examples(page, heading):
    return re.findall(
        r"```python\n(.*?)```", split_sections(page).get(heading, ""), flags=re.DOTALL
    )


def collect_example_parameters(heading):
    return [
        pytest.param(code, source, id=f"{code}-{number}")
        for code, page in sorted(PAGES.items())
        for number, source in enumerate(extract_examples(page, heading), start=1)
    ]


def test_pages_and_rules_have_same_codes():
    assert PAGES.keys() == RULES.keys()


@pytest.mark.parametrize("code", RULES)
def test_page_header_matches_rule(code):
    rule, page = RULES[code], PAGES[code]
    assert page.startswith(
        f"# {code}: {rule.message}\n\nFamily: {rule.family}. Severity: {rule.severity}.\n"
    )
    assert set(re.findall(r"LG\d+", page)) <= RULES.keys()


@pytest.mark.parametrize("code", RULES)
def test_page_has_standard_headings_and_paired_examples(code):
    page = PAGES[code]
    assert list(split_sections(page)) == HEADINGS
    assert len(extract_examples(page, "Leaky")) == len(extract_examples(page, "Clean")) > 0


@pytest.mark.parametrize(("code", "source"), collect_example_parameters("Leaky"))
def test_leaky_example_reports_rule_code(code, source, collect_findings):
    assert code in {
        finding.code for finding in collect_findings({"example.py": source}, select=("ALL",))
    }


@pytest.mark.parametrize(("code", "source"), collect_example_parameters("Clean"))
def test_clean_example_passes(code, source, collect_findings):
    false_positives = [
        (finding.code, finding.cause)
        for finding in collect_findings({"example.py": source}, select=("ALL",))
        if finding.code == code or finding.severity != "note"
    ]
    assert false_positives == []
