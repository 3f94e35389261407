"""Expands rule selectors (codes, prefixes and family names) to rule codes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, get_args

from leakguard.model.rules import FAMILY_NAMES, RULES, Severity

UNFOLLOWED_CODE = "unfollowed"
"""Stands for an unfollowed evaluation where a rule code is expected."""

_SELECTOR_PREFIXES = {"all": "LG"} | {
    family: f"LG{digit}" for digit, family in FAMILY_NAMES.items()
}


class ConfigError(Exception):
    """A setting, an option or the baseline is invalid; the message names it and the cause."""


def create_unknown_value_error(
    description: str, value: str, choices: Collection[str]
) -> ConfigError:
    from difflib import get_close_matches

    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    close_matches = get_close_matches(value.lower(), choices_by_lowercase, n=1)
    hint = (
        f"did you mean `{choices_by_lowercase[close_matches[0]]}`?"
        if close_matches
        else f"choose from {', '.join(choices)}"
    )
    return ConfigError(f"unknown {description} `{value}`; {hint}")


def create_unknown_rule_error(selector: str) -> ConfigError:
    """Return an error for `selector` that suggests a code of the same family if there is one."""
    digits = "".join(filter(str.isdigit, selector))
    family_codes = [code for code in RULES if digits and code[2] == digits[0]]
    if family_codes:
        nearest = min(
            family_codes, key=lambda code: abs(int(code[2:]) - int(digits[:3].ljust(3, "0")))
        )
        return ConfigError(f"unknown rule `{selector}`; did you mean `{nearest}`?")
    return create_unknown_value_error("rule", selector, ["ALL", *FAMILY_NAMES.values(), *RULES])


def parse_severity(value: Any, description: str = "`fail-on` level") -> Severity:
    if value not in get_args(Severity):
        raise create_unknown_value_error(description, str(value), get_args(Severity))
    severity: Severity = value
    return severity


def parse_rule_severities(levels: Mapping[str, Any]) -> dict[str, Severity]:
    """Expand `levels`, keyed by selector, to a severity for each code. A longer prefix wins."""
    return {
        code: parse_severity(levels[selector], f"severity for {selector}:")
        for selector in sorted(levels, key=lambda selector: len(resolve_code_prefix(selector)))
        for code in expand_selectors([selector])
    }


def resolve_code_prefix(selector: str) -> str:
    prefix = _SELECTOR_PREFIXES.get(selector.lower(), selector.upper())
    if not prefix.startswith("LG") or not any(code.startswith(prefix) for code in RULES):
        raise create_unknown_rule_error(selector)
    return prefix


def expand_selectors(selectors: Iterable[str]) -> frozenset[str]:
    prefixes = tuple(map(resolve_code_prefix, selectors))
    return frozenset(code for code in RULES if code.startswith(prefixes))


def compute_enabled_codes(
    select: Sequence[str], ignore: Sequence[str], default_codes: Collection[str] = ()
) -> frozenset[str]:
    """Return the codes that `select` or `default_codes` enable and `ignore` does not disable.

    If `select` and `ignore` both match a code, the longer prefix takes precedence, and `ignore`
    does so in a tie.
    """
    selected_prefixes = list(map(resolve_code_prefix, select))
    ignored_prefixes = list(map(resolve_code_prefix, ignore))

    def get_match_length(code: str, prefixes: Iterable[str]) -> int:
        return max((len(prefix) for prefix in prefixes if code.startswith(prefix)), default=0)

    return frozenset(
        code
        for code in RULES
        if max(get_match_length(code, selected_prefixes), code in default_codes)
        > get_match_length(code, ignored_prefixes)
    )
