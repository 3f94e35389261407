import pytest

from leakguard.jupyter.cell_code import extract_completed_text
from leakguard.jupyter.execution_log import ExecutionLog


@pytest.mark.parametrize(
    ("cells", "expected_numbers"),
    [
        ([("a", "x = 1"), ("a", "x = 2"), ("b", "print(x)")], [2, 3]),
        ([("a", "import os"), ("b", "os.getcwd()"), ("a", "import os")], [1, 2, 3]),
        ([("a", "x = 1"), ("b", "x += 1"), ("b", "x += 1")], [1, 2, 3]),
        ([("a", "x = []"), ("b", "x.append(1)"), ("b", "pass"), ("c", "print(x)")], [1, 2, 3, 4]),
        ([("a", "f = lambda: x"), ("b", "x = 1"), ("b", "pass"), ("c", "f()")], [1, 2, 3, 4]),
        ([("a", "from os import *"), ("a", "pass"), ("b", "getcwd()")], [1, 2, 3]),
    ],
)
def test_superseded_execution_is_required_only_if_it_may_have_an_effect(cells, expected_numbers):
    log = ExecutionLog()
    for count, (cell_id, text) in enumerate(cells, 1):
        log.append_execution(count, text, cell_id)
    assert [each.number for each in log.select_required_executions()] == expected_numbers


@pytest.mark.parametrize("is_interrupted", [True, False])
def test_failed_loop_counts_only_if_it_was_interrupted(is_interrupted):
    loop = "for epoch in epochs:\n    train()\n"
    text = extract_completed_text(f"!ls\n{loop}save()\n", 3, is_interrupted=is_interrupted)
    assert text == "!ls\n" + loop * is_interrupted
