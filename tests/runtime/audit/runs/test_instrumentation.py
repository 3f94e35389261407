import builtins
import contextlib
import io
from pathlib import Path
from unittest.mock import Mock

import pytest

from leakguard.parsing import read_source
from leakguard.runtime.audit.handlers.dispatch import track_operation
from leakguard.runtime.audit.messages import RunRequest
from leakguard.runtime.audit.runs.hooks import InstrumentationHooks
from leakguard.runtime.audit.runs.instrumentation import instrument_cell
from leakguard.runtime.audit.shadow.sites import HOOKS_NAME, SiteRegistry
from leakguard.runtime.audit.shadow.tracker import ShadowTracker


def capture_output(code, *, is_instrumented):
    variables = {"__name__": "__main__", "__builtins__": builtins}
    if is_instrumented:
        source = read_source(Path("script.py"), code.encode())
        result, sites = instrument_cell(source, source.cells[0]), SiteRegistry()
        sites.register_file("script.py", result.sites)
        tracker = ShadowTracker(
            RunRequest("profiling", Path("script.py")), Path(), track_operation, lambda _: False
        )
        redirector = Mock(redirect_receiver=lambda function: function)
        redirector.redirect_arguments = lambda _, args, kwargs: (args, kwargs)
        code, variables[HOOKS_NAME] = (
            result.code,
            InstrumentationHooks(sites, tracker, None, redirector),
        )
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(code, "script.py", "exec"), variables)
    return output.getvalue()


@pytest.mark.parametrize(
    "code",
    [
        "x = 2; print(f'{x + 1 = } {x=:>{x * 2}} {{}} {x!r}')",
        "class A:\n def f(s): s.__n = 1; s.__n += 1; return s.__n\n"
        "class B(A):\n def f(s): return super().f() + 1\nprint(B().f())",
        "a = [1, 2, 3]; a[0], *a[1:] = 4, 5, 6; a[-1] **= 2; del a[0]; print(a, *a)",
        "print(sum(x for x in range(4) if x % 2), [(y := x) for x in (1, 2)], y)",
        "for x in 1, 2:\n continue\nelse:\n print(x +\\\n 1)",
        "import enum\nclass E(enum.Enum): A = 1\nmatch E.A:\n case E.A: print(-E.A.value)",
        "from dataclasses import *\n@dataclass(frozen=True)\n"
        "class P: x: list[int] = field(default=1)\nprint(replace(P(), x=2), eval('P.x'))",
        "def g():\n for x in [1, 2]:\n  for y in [3]: yield x * y\nprint(list(g()), 1 < 2 < 3)",
    ],
)
def test_instrumentation_preserves_output(code):
    assert (
        capture_output(code, is_instrumented=True)
        == capture_output(code, is_instrumented=False)
        != ""
    )
