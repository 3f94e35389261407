"""Per-run options that override or extend the project's settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from leakguard.documents import to_absolute_path
from leakguard.model.rules import Severity
from leakguard.project import Settings
from leakguard.project.codes import compute_enabled_codes, parse_rule_severities, parse_severity
from leakguard.project.settings import SettingsOverrides


@dataclass(frozen=True, slots=True)
class Options:
    """The options of one run. A field that is None defers to `[tool.leakguard]`."""

    select: tuple[str, ...] | None = None
    """Rule selectors that replace both the `select` and `ignore` settings."""
    ignore: tuple[str, ...] = ()
    """Rule selectors that extend the `ignore` setting."""
    fail_on: Severity | None = None
    baseline: Path | None = None
    use_baseline: bool = True
    write_baseline: Path | None = None
    """A file to which the findings are written, and which is then used as the baseline."""
    skip_excluded: bool = False
    """Whether the `exclude` setting also applies to explicitly requested paths."""
    cache: bool = True
    jobs: int = 1
    extend_select: tuple[str, ...] = ()
    """Rule selectors that are enabled in addition to `select` or the settings."""
    severity: Mapping[str, str] = field(default_factory=dict, hash=False)
    """A severity for each rule selector, which extends the `severity` setting."""
    fail_on_unfollowed: bool | None = None
    overrides: SettingsOverrides | None = None
    report_dependents: bool = False
    """Whether to report every finding of the programs that depend on the requested files."""

    def validate_values(self) -> None:
        compute_enabled_codes((*(self.select or ()), *self.extend_select), self.ignore)
        parse_rule_severities(self.severity)
        if self.fail_on is not None:
            parse_severity(self.fail_on)

    def get_enabled_codes(self, settings: Settings) -> frozenset[str]:
        configured_codes = replace(
            settings, severities=self.get_severities(settings)
        ).get_enabled_codes()
        return compute_enabled_codes(
            (*(self.select or ()), *self.extend_select),
            self.ignore,
            configured_codes if self.select is None else (),
        )

    def get_severities(self, settings: Settings) -> Mapping[str, Severity]:
        return {**settings.severities, **parse_rule_severities(self.severity)}

    def is_failing_on_unfollowed(self, settings: Settings) -> bool:
        return (
            settings.fail_on_unfollowed
            if self.fail_on_unfollowed is None
            else self.fail_on_unfollowed
        )

    def get_baseline_file(self, settings: Settings) -> Path | None:
        file = self.write_baseline or self.baseline or settings.baseline
        return to_absolute_path(file) if file and self.use_baseline else None
