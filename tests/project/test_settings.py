import re
from pathlib import Path

import pytest

from leakguard.model.rules import RULES
from leakguard.project import ConfigError, Settings, SettingsResolver, load_catalog
from leakguard.project.patterns import PathPatterns


@pytest.mark.parametrize(
    ("select", "ignore", "expected"),
    [
        (["ALL"], [], set(RULES)),
        (None, [], {code for code, rule in RULES.items() if rule.severity != "note"}),
        (["splitting", "lg101"], [], {"LG101", "LG801", "LG802"}),
        (["LG7"], ["LG702"], {"LG701"}),
        (["LG702"], ["group"], {"LG702"}),
        (["LG7"], ["group"], set()),
        (None, ["ALL"], set()),
    ],
)
def test_select_and_ignore_determine_enabled_codes(select, ignore, expected):
    settings = Settings(Path(), PathPatterns(Path()), select=select, ignore=ignore)
    assert settings.get_enabled_codes() == expected


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("selct = []", "unknown key `selct`; did you mean `select`?"),
        ("fail_on = 'error'", "did you mean `fail-on`?"),
        ("select = ['LG110']", "unknown rule `LG110`; did you mean `LG109`?"),
        ("select = ['GL101']", "did you mean `LG101`?"),
        ("ignore = ['preprocesing']", "did you mean `preprocessing`?"),
        ("ignore = ['']", "unknown rule"),
        ("select = 'LG1'", "`select` must be a list of strings"),
        ("per-file-ignores = {'a.py' = ['LG999']}", "unknown rule `LG999`"),
        ("fail-on = 'warn'", "did you mean `warning`?"),
        ("exclude = ['a\\']", "not a valid path pattern"),
        ("baseline = true", "`baseline` must be a path"),
        ("src = ['lib']", "not a directory"),
        ("calls = [{kind = 'spliter', names = ['a.b']}]", "did you mean 'splitter'?"),
        ("select = [", "pyproject.toml: "),
    ],
)
def test_invalid_setting_raises_descriptive_error(write_files, setting, message):
    root = write_files({"pyproject.toml": f"[tool.leakguard]\n{setting}\n"})
    with pytest.raises(ConfigError, match=re.escape(message)):
        SettingsResolver().resolve_settings(root)


def test_per_file_ignores_are_relative_to_project_root(write_files):
    root = write_files({"pyproject.toml": "[tool.leakguard.per-file-ignores]\n'old/*' = ['group']"})
    settings = SettingsResolver().resolve_settings(root / "old")
    assert settings.get_ignored_codes(root / "old/deep/a.py") == {"LG701", "LG702"}
    assert settings.get_ignored_codes(root / "new/old/a.py") == set()


@pytest.mark.parametrize("marker", [".git/HEAD", "pyproject.toml", "setup.py"])
def test_project_root_is_found_from_subdirectory(write_files, monkeypatch, marker):
    root = write_files(marker, "notebooks/a.ipynb")
    monkeypatch.chdir("notebooks")
    assert SettingsResolver().resolve_settings(root / "notebooks/a.ipynb").root == root


def test_load_catalog_ignores_invalid_unrelated_setting(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        "[tool.leakguard]\nsrc = ['missing']\ncalls = [{names = ['acme.load'], kind = 'source'}]"
    )
    assert load_catalog(tmp_path).get_entry("acme.load").kind == "source"
