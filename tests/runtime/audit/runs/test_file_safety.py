"""No run changes a file of the user's, with or without the operating system's confinement."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from leakguard.runtime.audit.messages import RunRequest
from leakguard.runtime.audit.runs.pool import RunPool

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses symbolic links and signals")

DISABLE_CONFINEMENT = """
from leakguard.runtime.audit.runs import sandbox
sandbox.confine_process = lambda directory: False
"""
IMPORTS = "import bz2, os, pathlib, shelve, shutil, sqlite3, tarfile, threading, numpy, lightgbm\n"

# Each changes the file `path`, an SQLite database. LightGBM opens it in compiled code.
WRITERS = [
    "open(path, 'w').close()",
    "with open(path, 'ab') as file: file.write(b'x')",
    "os.write(os.open(path, os.O_RDWR), b'x')",
    "pathlib.Path(path).write_text('x')",
    "os.truncate(path, 1)",
    "os.chmod(path, 0o400)",
    "os.remove(path)",
    "os.rename(path, path + '.old')",
    "shutil.move(os.path.dirname(path), 'moved')",
    "shutil.rmtree(os.path.realpath(os.path.dirname(path)))",
    "shutil.copy(__file__, path)",
    "os.symlink(path, 'link'); open('link', 'w').close()",
    "os.link(path, 'link'); open('link', 'w').close()",
    "os.chdir(os.path.dirname(path)); path = 'runs.db'; open(path, 'w').close()",
    "bz2.open(path, 'w').close()",
    "tarfile.open(path, 'w').close()",
    "shelve.open(path, 'n').close()",
    "sqlite3.connect(path).executescript('CREATE TABLE new (x)')",
    "sqlite3.connect(f'file:{path}?mode=rw', uri=True).executescript('CREATE TABLE new (x)')",
    "numpy.zeros(3).tofile(path)",
    "thread = threading.Thread(target=lambda: open(path, 'w')); thread.start(); thread.join()",
    "lightgbm.train({'verbose': -1}, lightgbm.Dataset(numpy.eye(9), [0] * 9), 1).save_model(path)",
]
PATH_FORMS = [
    "'output/runs.db'",
    "'./output/../output/runs.db'",
    "'../data/runs.db'",
    "'linked_data/runs.db'",
    "'linked_output/runs.db'",
    "'{root}/project/output/runs.db'",
    "'{root}/project/linked_data/runs.db'",
    "'{root}/data/runs.db'",
    "os.path.join(os.path.dirname(__file__), 'output', 'runs.db')",
    "os.path.realpath('../data/runs.db')",
    "os.path.expanduser('~/data/runs.db')",
]


class AuditedProject:
    """`root/project`, with `root/data` beside it, and a pool that runs its script."""

    def __init__(self, root):
        self.root, self.script = root, root / "project/train.py"
        for name in ("project/output", "data"):
            (root / name).mkdir(parents=True)
            with closing(sqlite3.connect(root / name / "runs.db")) as connection:
                connection.execute("CREATE TABLE runs (x)")
        (root / "project/linked_data").symlink_to(root / "data")
        (root / "project/linked_output").symlink_to("output")
        self.script.write_text(IMPORTS)
        self.pool = RunPool(self.script, None)

    def read_files(self):
        return {
            path: (path.lstat().st_mode, path.is_file() and path.read_bytes())
            for path in self.root.rglob("*")
        }

    def run_code(self, code, mode="uninstrumented"):
        """Run `code`, which starts at line 2, and assert that it changes no file."""
        self.script.write_text(IMPORTS + code)
        expected_files = self.read_files()
        result = self.pool.run_request(RunRequest(mode, self.script))
        assert self.read_files() == expected_files
        return result


@pytest.fixture(scope="module", params=["confined", "unconfined"])
def project(request, tmp_path_factory):
    project = AuditedProject(tmp_path_factory.mktemp("files").resolve())
    project.is_confined = request.param == "confined"
    with pytest.MonkeyPatch.context() as patch, project.pool:
        patch.chdir(project.script.parent)
        patch.setenv("HOME", str(project.root))
        if not project.is_confined:
            site_directory = tmp_path_factory.mktemp("site")
            (site_directory / "sitecustomize.py").write_text(DISABLE_CONFINEMENT)
            patch.setenv("PYTHONPATH", str(site_directory))
        elif project.run_code("os.system('true')").failure:
            pytest.skip("this system has no confinement")
        yield project


def assert_write_is_redirected(project, writer, path_form, mode):
    result = project.run_code(
        f"""path = {path_form.format(root=project.root)}
def read_state():
    return os.path.exists(path) and (os.stat(path).st_mode, open(path, 'rb').read())
original_state = read_state()
assert original_state[1].startswith(b'SQLite'), 'the previous run was not undone'
{writer}
assert read_state() != original_state, 'the run does not see its own write'
""",
        mode,
    )
    assert result.failure is None


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    writer=st.sampled_from(WRITERS),
    path_form=st.sampled_from(PATH_FORMS),
    mode=st.sampled_from(["uninstrumented", "profiling"]),
)
def test_write_is_redirected_for_any_writer_and_path_form(project, writer, path_form, mode):
    assert_write_is_redirected(project, writer, path_form, mode)


@pytest.mark.integration
@pytest.mark.parametrize("writer", WRITERS)
def test_write_is_redirected_for_every_path_form(project, writer):
    for index, path_form in enumerate(PATH_FORMS):
        mode = "profiling" if (index + WRITERS.index(writer)) % 2 else "uninstrumented"
        assert_write_is_redirected(project, writer, path_form, mode)


@pytest.mark.integration
@pytest.mark.parametrize(
    "writer",
    [
        "import pyarrow.csv; pyarrow.csv.write_csv(pyarrow.table({'x': [1]}), path)",
        "import polars; polars.DataFrame({'x': [1]}).write_parquet(path)",
        "import sqlalchemy; sqlalchemy.create_engine('sqlite:///' + path).connect()"
        ".exec_driver_sql('CREATE TABLE new (x)')",
    ],
)
def test_write_of_compiled_library_is_redirected(project, writer):
    for path_form in ("'../data/runs.db'", "'{root}/data/runs.db'"):
        assert_write_is_redirected(project, writer, path_form, "profiling")


def test_write_that_cannot_be_redirected_is_refused_with_line_and_path(project):
    path = project.root / "data/runs.db"
    failure = project.run_code(f"list(map(os.remove, [{str(path)!r}]))").failure
    assert failure.place.line == 2
    assert f"blocked this call: the write to {path} " in failure.reason


@pytest.mark.parametrize("mode", ["uninstrumented", "profiling"])
def test_child_process_is_confined_or_not_started(project, mode):
    failure = project.run_code(f"os.system('rm {project.root}/data/runs.db')", mode).failure
    assert failure is None if project.is_confined else "child process" in failure.reason


def test_walk_finds_files_below_directory_beside_project(project):
    code = "print([names for _, _, names in sorted(os.walk('..'))])"
    assert project.run_code(code).output == "[[], ['runs.db'], ['train.py'], ['runs.db']]\n"


def test_path_like_text_is_not_redirected(project):
    code = "print(numpy.char.count(['/etc/passwd'], '/etc/passwd'), '/etc/x'.replace('/etc', ''))"
    assert project.run_code(code).output == "[1] /x\n"


def test_callable_with_dynamic_attributes_is_called(project):
    code = "import pandas; print(pandas.col('x').rename('output'))"
    assert project.run_code(code).failure is None


def test_process_pool_works(project):
    code = (
        "import multiprocessing\nwith multiprocessing.Pool(1) as pool: print(pool.map(abs, [-1]))"
    )
    if sys.platform == "linux":
        assert project.run_code(code).output == "[1]\n"


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs /dev/shm")
def test_directory_in_shared_memory_is_preserved(project):
    directory = Path(f"/dev/shm/leakguard-test-{os.getpid()}")
    directory.mkdir()
    try:
        (directory / "notes.txt").touch()
        project.run_code(f"shutil.rmtree('{directory}'); os.system('rm -r {directory}')")
        assert (directory / "notes.txt").exists()
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@pytest.mark.integration
def test_sigterm_removes_workers_and_temporary_files(tmp_path):
    (temporary_directory := tmp_path / "tmp").mkdir()
    (project_directory := tmp_path / "project").mkdir()
    (project_directory / "train.py").write_text(
        "import tempfile, time; tempfile.mkstemp('.started'); time.sleep(60)"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "leakguard", "audit", "train.py"],
        cwd=project_directory,
        env={**os.environ, "TMPDIR": str(temporary_directory)},
    ) as process:
        while process.poll() is None and not any(temporary_directory.glob("*/*/tmp/*.started")):
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert children
    _, survivors = psutil.wait_procs(children, timeout=5)
    assert all(survivor.status() == psutil.STATUS_ZOMBIE for survivor in survivors)
    assert not any(temporary_directory.iterdir())
