import pytest


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Return a function that writes files in a temporary working directory and returns its path.

    Each argument is the name of an empty file, or a dict from file names to texts.
    """
    monkeypatch.chdir(tmp_path)

    def write_entries(*files):
        for entry in files:
            for name, text in ({entry: ""} if isinstance(entry, str) else entry).items():
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path

    return write_entries
