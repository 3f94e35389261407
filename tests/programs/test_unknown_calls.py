"""An unknown call around a step never makes a leak clean, and never makes a clean program fail.

A seeded sample of the single-file cases has one step wrapped. Set LEAKGUARD_ALL_REWRITES=1 to wrap
every step of every case, which has known failures: see docs/analyser.md.
"""

import ast
import os
import random

IS_EXHAUSTIVE = bool(os.environ.get("LEAKGUARD_ALL_REWRITES"))


def is_step(node):
    """Return whether `node` assigns the result of a call, subscript or operator."""
    return isinstance(node, ast.Assign) and isinstance(
        node.value, ast.Call | ast.Subscript | ast.BinOp
    )


def wrap_step(source, step_index):
    """Return `source` with one step wrapped, or none. Line numbers do not depend on the step."""
    tree = ast.parse(source)
    if step_index is not None:
        step = list(filter(is_step, ast.walk(tree)))[step_index]
        step.value = ast.Call(ast.parse("inhouse.process", mode="eval").body, [step.value])
    return f"import inhouse\n{ast.unparse(tree)}\n"


def iter_wrapped_sources(case, source):
    step_indices = range(sum(map(is_step, ast.walk(ast.parse(source)))))
    if step_indices and not IS_EXHAUSTIVE:
        step_indices = [random.Random(case.name).choice(step_indices)]
    return (wrap_step(source, index) for index in step_indices)


def test_wrapped_leak_is_not_clean(sampled_leaky_script, lint_program):
    (source,) = sampled_leaky_script.files.values()
    original = lint_program({"program.py": wrap_step(source, None)})
    leaky_lines = {item.location.line for item in original.verdicts if item.status == "leaky"}
    for wrapped in iter_wrapped_sources(sampled_leaky_script, source):
        report = lint_program({"program.py": wrapped})
        assert report.findings or report.unfollowed, wrapped
        for line in leaky_lines:
            statuses = {item.status for item in report.verdicts if item.location.line == line}
            assert statuses != {"clean"}, f"line {line} of\n{wrapped}"


def test_wrapped_clean_program_does_not_fail(sampled_script, lint_program):
    (source,) = sampled_script.clean_files.values()
    for wrapped in iter_wrapped_sources(sampled_script, source):
        assert not lint_program({"program.py": wrapped}).failures, wrapped
