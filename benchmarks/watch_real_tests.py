"""The tests of another project that fail only under `--leakguard-watch`.

The arguments go to pytest. Run the script in a directory of test modules outside `site-packages`,
because the watch ignores the calls of installed code.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree


def run_tests(*arguments):
    """Map the name of each test that ran to its failure text, or to None if it passed."""
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.xml")
        command = [sys.executable, "-m", "pytest", f"--junitxml={report}", *arguments]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
        return {
            f"{case.get('classname')}::{case.get('name')}": case.findtext("failure")
            or case.findtext("error")
            for case in ElementTree.parse(report).iter("testcase")
            if case.find("skipped") is None
        }


def main():
    passing_names = [name for name, text in run_tests(*sys.argv[1:]).items() if text is None]
    watched = run_tests("--leakguard-watch", *sys.argv[1:])
    failures = {name: text for name in passing_names if (text := watched.get(name, "did not run"))}
    for name, text in failures.items():
        print(f"{name}\n{text}\n")
    print(f"{len(failures)} new failures in {len(passing_names)} passing tests")


if __name__ == "__main__":
    main()
