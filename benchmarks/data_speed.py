"""CPU time of `leakguard data` on CSV files of 100,000 and 1,000,000 rows, and of its image search.

Pass the path of a `leaklens` executable to time its data audit on the same files. Each time is
that of a whole process, and the least of `--repeats` runs. Linear growth is a ratio of at most 10.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from leakguard.runtime.files.images import find_nearest_hashes

ROW_COUNTS = (100_000, 1_000_000)
COPY_COUNT = 100


def write_split(directory, row_count):
    """Write 10 numeric columns, a category, a group, a time and a label, with some copied rows."""
    rng, train_count = np.random.default_rng(0), row_count * 4 // 5
    frame = pd.DataFrame(rng.normal(size=(row_count, 10)).round(5)).add_prefix("x")
    frame["city"] = rng.choice([f"city{number}" for number in range(300)], row_count)
    frame["user"] = [f"user{number // 5}" for number in range(row_count)]
    frame["time"] = pd.date_range("2020-01-01", periods=row_count, freq="min")
    frame["y"] = (rng.random(row_count) < 0.1).astype(int)
    frame[:train_count].to_csv(directory / "train.csv", index=False)
    pd.concat([frame[train_count:], frame[:COPY_COUNT]]).to_csv(directory / "test.csv", index=False)


def measure_cpu_seconds(command, directory):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if process.returncode != 1 or f"{COPY_COUNT} " not in process.stdout:
        sys.exit(f"{command[0]} did not report the copied rows:\n{process.stdout}{process.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_image_search(image_count):
    """Return the CPU seconds and the recall for copies that differ in a tenth of their bits."""
    rng = np.random.default_rng(0)
    train = rng.integers(256, size=(image_count * 4 // 5, 32), dtype=np.uint8)
    copy_count = image_count - len(train)
    test = train[:copy_count] ^ np.packbits(rng.random((copy_count, 256)) < 0.1, axis=1)
    start = time.process_time()
    nearest, _ = find_nearest_hashes(train, test)
    return time.process_time() - start, np.mean(nearest == np.arange(copy_count))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("leaklens", nargs="?", type=lambda path: Path(path).absolute())
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    options = "train.csv test.csv --label y --groups user --time time"
    commands = {"leakguard": [sys.executable, "-m", "leakguard", "data", *options.split()]}
    if arguments.leaklens:
        options = "train.csv --test test.csv --target y --group user --time time"
        commands["leaklens"] = [arguments.leaklens, *options.split()]
    seconds = {}
    for row_count in ROW_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            write_split(Path(directory), row_count)
            runs = [
                [measure_cpu_seconds(command, directory) for command in commands.values()]
                for _ in range(arguments.repeats)
            ]
        own, *peer = seconds[row_count] = np.min(runs, axis=0)
        comparison = f", leaklens {peer[0]:.2f} s, ratio {peer[0] / own:.2f}" if peer else ""
        print(f"{row_count:>9,} rows: leakguard {own:.2f} s{comparison}", flush=True)
    print(f"growth: {seconds[ROW_COUNTS[1]][0] / seconds[ROW_COUNTS[0]][0]:.1f}")
    (small, _), (large, recall) = map(measure_image_search, ROW_COUNTS)
    print(f"image search: {large:.1f} s, growth {large / small:.1f}, recall {recall:.4f}")


if __name__ == "__main__":
    main()
