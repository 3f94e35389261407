"""The overhead of the installed but inactive plugin. The target is under 20 ms.

It compares CPU time with this plugin and with none. Run it with no arguments.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

REPEATS = 30


def measure_cpu_seconds(directory, plugins):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *plugins]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    with tempfile.TemporaryDirectory() as directory:
        for file_index in range(10):
            tests = "".join(f"def test_{test_index}(): pass\n" for test_index in range(10))
            Path(directory, f"test_{file_index}.py").write_text(tests)
        runs = [
            (
                measure_cpu_seconds(directory, []),
                measure_cpu_seconds(directory, ["-p", "leakguard"]),
            )
            for _ in range(REPEATS)
        ]
    baseline_seconds, plugin_seconds = map(min, zip(*runs, strict=True))
    print(f"100 tests in 10 files, best of {REPEATS}")
    print(f"without the plugin {baseline_seconds * 1000:6.0f} ms")
    print(f"with it, unused    {plugin_seconds * 1000:6.0f} ms")
    print(f"added              {(plugin_seconds - baseline_seconds) * 1000:+6.1f} ms")
    print(f"ratio              {plugin_seconds / baseline_seconds:6.3f}")


if __name__ == "__main__":
    main()
