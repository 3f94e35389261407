"""Benchmark `leakguard check` against peer tools and on inputs of increasing size.

    python benchmarks/check_speed.py --notebooks DIR --peers VENV [--large DIR]

`docs/performance.md` says how to get the notebooks and the peers. It needs Linux or macOS.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

CHECK_COMMAND = [str(Path(sys.executable).with_name("leakguard")), "check"]
# For each peer tool: the repeat count, followed by the command.
PEERS = {
    "leaklens-ml": [3, "leaklens", "--scan", ".", "--json"],
    "mlguard-lint": [1, "mlguard-lint", ".", "--format", "json"],
    "ml-leakproof": [3, "ml-leakproof", "check", ".", "--format", "json"],
}

PREAMBLE = """\
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
df = pd.read_csv("rows.csv")
"""
LEAKY_EVALUATION = """\
X = StandardScaler().fit_transform(df.drop(columns="y"))
X_train, X_test, y_train, y_test = train_test_split(X, df["y"])
print(Ridge().fit(X_train, y_train).score(X_test, y_test))
"""
NON_ML_MODULE = "import json\n\n" + "".join(
    f"def step{n}(record):\n    return json.dumps({{'n': {n}, **record}})\n\n" for n in range(80)
)


class Measurement(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure_command(command, directory, allowed_statuses=(0, 1)):
    start = time.perf_counter()
    with tempfile.TemporaryFile() as stderr_file:
        process = subprocess.Popen(
            command, cwd=directory, stdout=subprocess.DEVNULL, stderr=stderr_file
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in allowed_statuses:
            stderr_file.seek(0)
            raise SystemExit(
                f"{command} exited with {process.returncode}: {stderr_file.read()[-500:]}"
            )
    peak_megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Measurement(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_megabytes)


def measure_minimum(
    command, directory, repeat_count=3, setup=lambda: None, allowed_statuses=(0, 1)
):
    measurements = []
    for _ in range(repeat_count):
        setup()
        measurements.append(measure_command(command, directory, allowed_statuses))
    return Measurement(*map(min, zip(*measurements, strict=True)))


def print_measurement(name, measurement, remark=""):
    wall_seconds, cpu_seconds, megabytes = measurement
    print(f"{name:<34}{wall_seconds:7.2f} s{cpu_seconds:7.2f} s CPU{megabytes:6.0f} MB  {remark}")


def write_project(directory, files):
    for name, text in {"pyproject.toml": "", **files}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
    return directory


def benchmark_peers(notebooks, peer_environment, temporary_directory):
    directory = shutil.copytree(notebooks, temporary_directory / "notebooks")
    measurements = []
    for name, (repeat_count, program, *arguments) in PEERS.items():
        command = [str(peer_environment.absolute() / "bin" / program), *arguments]
        measurements.append(
            measure_minimum(command, directory, repeat_count, allowed_statuses=range(4))
        )
        print_measurement(name, measurements[-1])
    fastest_peer = min(measurements)

    def clear_cache():
        shutil.rmtree(directory / ".leakguard_cache", ignore_errors=True)

    command = [*CHECK_COMMAND, "--format", "json"]
    for label, measurement in (
        ("cold", measure_minimum(command, directory, setup=clear_cache)),
        ("warm", measure_minimum(command, directory)),
    ):
        ratios = (
            f"{fastest_peer.wall_seconds / measurement.wall_seconds:.1f}x the fastest peer,"
            f" {fastest_peer.cpu_seconds / measurement.cpu_seconds:.1f}x by CPU"
        )
        print_measurement(f"check, {label}", measurement, ratios)


def benchmark_startup(temporary_directory):
    directory = write_project(
        temporary_directory / "small", {"train.py": PREAMBLE + LEAKY_EVALUATION}
    )
    baseline = measure_minimum([sys.executable, "-c", "import libcst"], directory, 7)
    print_measurement("import libcst", baseline)
    measurement = measure_minimum([*CHECK_COMMAND, "--no-cache"], directory, 7)
    print_measurement(
        "one small file", measurement, f"{measurement.wall_seconds - baseline.wall_seconds:+.2f} s"
    )
    print_measurement("--help", measure_minimum([CHECK_COMMAND[0], "--help"], directory, 7))


def benchmark_single_edit(temporary_directory):
    features = "def scaled(df):\n    return df - df.mean()\n"
    train = PREAMBLE + "from features import scaled\ndf = scaled(df)\n" + LEAKY_EVALUATION
    unrelated_files = {f"app/part{n // 25}/module{n}.py": NON_ML_MODULE for n in range(998)}
    ignore_files = {".gitignore": "".join(f"*.tmp{n}\nout{n}/\n" for n in range(40))}
    directory = write_project(
        temporary_directory / "many",
        {"features.py": features, "train.py": train} | unrelated_files | ignore_files,
    )
    single_file = measure_minimum(
        [*CHECK_COMMAND, "--no-cache"],
        write_project(temporary_directory / "alone", {"train.py": train}),
        5,
    )
    print_measurement("one file alone", single_file)

    def edit_features():
        write_project(directory, {"features.py": f"{features}# {time.time()}\n"})

    measurement = measure_minimum(
        [*CHECK_COMMAND, "--force-exclude", "features.py"], directory, 5, edit_features
    )
    print_measurement(
        "one edited file of 1,000",
        measurement,
        f"{measurement.wall_seconds / single_file.wall_seconds:.1f}x one file alone",
    )


def generate_notebook(cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]})


def generate_call_chain(depth):
    body = "    df = df.abs()\n" * 50
    chain = "".join(f"def f{n + 1}(df):\n{body}    return f{n}(df)\n" for n in range(depth))
    return f"def f0(df):\n    return df\n{chain}df = f{depth}(df)\n"


def generate_column_assignments(column_count):
    return "".join(f"df['c{n}'] = df['d{n}'] - df['d{n}'].mean()\n" for n in range(column_count))


SCALING_CASES = {
    "files": (100, lambda n: {f"train{i}.py": PREAMBLE + LEAKY_EVALUATION * 3 for i in range(n)}),
    "lines": (900, lambda n: {"train.py": PREAMBLE + LEAKY_EVALUATION * (n // 3)}),
    "cells": (
        200,
        lambda n: {"train.ipynb": generate_notebook([PREAMBLE, *[LEAKY_EVALUATION] * n])},
    ),
    "call depth": (
        18,
        lambda n: {"train.py": PREAMBLE + generate_call_chain(n) + LEAKY_EVALUATION},
    ),
    "columns": (
        1000,
        lambda n: {"train.py": PREAMBLE + generate_column_assignments(n) + LEAKY_EVALUATION},
    ),
}


def benchmark_scaling(temporary_directory):
    command = [*CHECK_COMMAND, "--no-cache", "--jobs", "1", "--format", "json"]
    baseline = measure_minimum(
        command,
        write_project(temporary_directory / "floor", {"train.py": PREAMBLE + LEAKY_EVALUATION}),
    )
    for name, (size, generate_files) in SCALING_CASES.items():
        small = measure_minimum(
            command, write_project(temporary_directory / f"{name}-1", generate_files(size))
        )
        large = measure_command(
            command, write_project(temporary_directory / f"{name}-10", generate_files(10 * size))
        )
        growth = (large.cpu_seconds - baseline.cpu_seconds) / max(
            small.cpu_seconds - baseline.cpu_seconds, 0.01
        )
        remark = (
            f"{large.cpu_seconds / small.cpu_seconds:.1f}x the CPU of {size:,}"
            f" ({growth:.0f}x without start-up),"
            f" {large.peak_megabytes / small.peak_megabytes:.1f}x the memory"
        )
        print_measurement(f"{name}: {10 * size:,}", large, remark)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--notebooks", type=Path, help="a directory of scripts or notebooks")
    parser.add_argument("--peers", type=Path, help="a virtual environment with the three peers")
    parser.add_argument("--large", type=Path, help="a large code base with little ML in it")
    arguments = parser.parse_args()
    if bool(arguments.notebooks) != bool(arguments.peers):
        parser.error("--notebooks and --peers must be used together")
    with tempfile.TemporaryDirectory() as temporary_directory:
        # Every tool runs from compiled bytecode, as it does once it is installed.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(temporary_directory, "bytecode"))
        if arguments.peers:
            benchmark_peers(arguments.notebooks, arguments.peers, Path(temporary_directory))
        benchmark_startup(Path(temporary_directory))
        benchmark_single_edit(Path(temporary_directory))
        benchmark_scaling(Path(temporary_directory))
        if arguments.large:
            print_measurement(
                "large code base, cold",
                measure_command([*CHECK_COMMAND, "--no-cache"], arguments.large, range(3)),
            )


if __name__ == "__main__":
    main()
