import pytest

from leakguard.runtime.audit.runs import workspace as workspace_module
from leakguard.runtime.audit.runs.workspace import BlockedCallError, CopyLimit, Workspace


@pytest.fixture
def project_directory(tmp_path):
    directory = tmp_path.resolve() / "project"
    (directory / ".git").mkdir(parents=True)
    (directory / "small.csv").write_text("x")
    (directory / "large.csv").write_text("x" * 100)
    return directory


def create_workspace(project_directory, *, is_confined=True):
    (scratch_directory := project_directory.with_name("scratch")).mkdir()
    return Workspace(scratch_directory / "0", scratch_directory, is_confined=is_confined)


def test_restore_keeps_unchanged_copies_and_undoes_changes(project_directory):
    workspace = create_workspace(project_directory)
    workspace.restore([project_directory])
    view = workspace.to_private_path(project_directory)
    expected_status = (view / "large.csv").lstat()
    (view / "small.csv").write_text("y")
    (view / "new").mkdir(mode=0o500)
    assert workspace.is_modified(view / "small.csv")
    assert not workspace.is_modified(view / "large.csv")

    workspace.restore([project_directory])

    assert sorted(path.name for path in view.iterdir()) == [".git", "large.csv", "small.csv"]
    assert (view / "small.csv").read_text() == "x"
    assert (view / "large.csv").lstat().st_ctime_ns == expected_status.st_ctime_ns
    assert expected_status.st_nlink == 1


def test_confined_workspace_links_entries_beyond_limit(project_directory, monkeypatch):
    monkeypatch.setattr(workspace_module, "CONFINED_LIMIT", CopyLimit(50, 50))
    workspace = create_workspace(project_directory)
    workspace.restore([project_directory])
    view = workspace.to_private_path(project_directory)
    assert {path.name for path in view.iterdir() if path.is_symlink()} == {".git", "large.csv"}


@pytest.mark.parametrize("limit", [CopyLimit(50, 50), CopyLimit(500, 2)])
def test_unconfined_workspace_refuses_project_beyond_limit(project_directory, monkeypatch, limit):
    monkeypatch.setattr(workspace_module, "UNCONFINED_LIMIT", limit)
    with pytest.raises(BlockedCallError, match="project has more than"):
        create_workspace(project_directory, is_confined=False).restore([project_directory])


def test_cyclic_and_dangling_links_stay_inside_workspace(project_directory):
    (project_directory / "itself").symlink_to(".")
    (project_directory / "loop").symlink_to("loop")
    (project_directory / "dangling").symlink_to(project_directory.with_name("missing"))
    workspace = create_workspace(project_directory, is_confined=False)
    workspace.restore([project_directory])
    view = workspace.to_private_path(project_directory)
    assert (view / "itself/itself").resolve() == view
    assert (view / "dangling").resolve() == view.with_name("missing")


def test_project_is_copied_where_links_cannot_be_created(project_directory, monkeypatch):
    monkeypatch.setattr(workspace_module, "_can_create_links", lambda directory: False)
    workspace = create_workspace(project_directory, is_confined=False)
    for _ in range(2):
        workspace.restore([project_directory])
        path = workspace.to_private_path(project_directory / "small.csv")
        assert path.read_text() == "x"
        path.unlink()
