"""The extension in a real kernel, through the Jupyter protocol."""

import pytest

pytestmark = pytest.mark.integration

SETUP = """\
import numpy as np
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
table = np.loadtxt("noise.csv")
X, y = table[:, :-1], table[:, -1]
model = GaussianNB()
"""
SELECT = "features = SelectKBest(k=30).fit_transform(X, y)"
CORRECTED = "features = X\nmodel = make_pipeline(SelectKBest(k=30), GaussianNB())"
SCORE = "cross_val_score(model, features, y).mean()"


def receive_message(channel, request):
    """Return the next message that answers `request`. A slow start leaves earlier replies."""
    while True:
        message = channel.get_msg(timeout=600)
        if message["parent_header"].get("msg_id") == request["header"]["msg_id"]:
            return message


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    import numpy as np
    from jupyter_client.manager import start_new_kernel

    project = tmp_path / "project"
    project.mkdir()
    features = np.random.default_rng(0).normal(size=(60, 1000))
    np.savetxt(project / "noise.csv", np.c_[features, np.arange(60) % 2])
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    manager, client = start_new_kernel(cwd=str(project))

    def execute_request(code, cell_id, expected_status="ok"):
        """Return the type and content of each display message that `code` causes."""
        content = {"code": code, "silent": False, "store_history": True, "stop_on_error": False}
        request = client.session.msg("execute_request", content, metadata={"cellId": cell_id})
        client.shell_channel.send(request)
        reply = receive_message(client.shell_channel, request)
        assert reply["content"]["status"] == expected_status
        outputs = []
        while True:
            message = receive_message(client.iopub_channel, request)
            if message["content"].get("execution_state") == "idle":
                return outputs
            if message["msg_type"].endswith("display_data"):
                outputs.append((message["msg_type"], message["content"]))

    yield execute_request
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_finding_is_displayed_and_then_cleared(run_cell):
    run_cell(SETUP, "setup")
    run_cell("features = X\n1 / 0\n" + SELECT, "failing", "error")
    assert run_cell(f"%load_ext leakguard\n{SCORE}", "load") == []
    assert run_cell(SELECT + "\n1 / 0", "select", "error") == []
    ((message_type, finding),) = run_cell(
        f"import asyncio\nawait asyncio.sleep(0)\n{SCORE}", "score"
    )
    assert message_type == "display_data"
    assert "LG101" in finding["data"]["text/html"]
    assert "In [4]:1:12" in finding["data"]["text/plain"]
    assert run_cell("X.shape", "other") == []
    ((message_type, update),) = run_cell(CORRECTED, "select")
    assert (message_type, update["transient"]) == ("update_display_data", finding["transient"])
    assert "is cleared" in update["data"]["text/html"]
    assert run_cell(SCORE, "score") == []
    ((_, listing),) = run_cell("%leakguard", "list")
    assert listing["data"]["text/plain"].splitlines() == [
        "In [3]:2:1: clean",
        "In [8]:1:1: clean",
        "Found 2 evaluations.",
    ]


def test_audit_measures_the_current_cells(run_cell, tmp_path):
    run_cell(f"%load_ext leakguard\n{SETUP}", "setup")
    run_cell(SELECT, "select")
    run_cell("undefined_name", "failing", "error")
    run_cell(SCORE.replace("y)", "y, cv=3)"), "score")
    run_cell(SCORE, "score")
    ((_, output),) = run_cell("%leakguard audit --repeats 1 --jobs 1 --no-progress", "audit")
    text = output["data"]["text/plain"]
    assert "1 score is clearly more optimistic" in text
    assert "In [2]:1" in text
    assert "In [5]:1" in text
    assert "In [4]" not in text
    assert "<table>" in output["data"]["text/html"]
    assert [path.name for path in (tmp_path / "project").iterdir()] == ["noise.csv"]
