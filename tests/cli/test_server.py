import sys

from click.testing import CliRunner

from leakguard.cli import main


def test_missing_extra_gives_one_line_with_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygls", None)
    result = CliRunner().invoke(main, ["server"])
    assert (result.exit_code, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert 'pip install "path/to/clone[server]"' in line
