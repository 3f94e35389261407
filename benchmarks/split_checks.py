"""CPU time of the split assertions on 100,000 and 1,000,000 rows. Linear growth is a ratio of 10.

The script takes no arguments.
"""

import time
from contextlib import suppress

import numpy as np
import pandas as pd

from leakguard import testing

ROW_COUNTS = (100_000, 1_000_000)


def create_checks(row_count):
    rng, train_count = np.random.default_rng(0), row_count * 4 // 5
    X = rng.normal(size=(row_count, 20))
    jittered = X[: row_count - train_count] + 0.001 * rng.normal(size=(row_count - train_count, 20))
    binary, two_columns = rng.integers(2, size=(row_count, 16)), X[:, :2].copy()
    frame = pd.DataFrame(X[:, :10]).add_prefix("x")
    frame["city"] = rng.choice([f"city{number}" for number in range(300)], row_count)
    frame["user"] = [f"user{number // 5}" for number in range(row_count)]
    frame["time"] = pd.date_range("2020-01-01", periods=row_count, freq="min")
    frame["y"] = rng.random(row_count) < 0.1
    train, test = frame[:train_count], frame[train_count:]
    check_duplicates = testing.assert_no_near_duplicates
    return {
        "shared rows, 20 columns": lambda: testing.assert_no_shared_rows(
            X[:train_count], X[train_count:]
        ),
        "near-duplicates, 20 columns": lambda: check_duplicates(X[:train_count], X[train_count:]),
        "  all test rows jittered": lambda: check_duplicates(X[:train_count], jittered),
        "  2 columns": lambda: check_duplicates(
            two_columns[:train_count], two_columns[train_count:]
        ),
        "  16 binary columns": lambda: check_duplicates(binary[:train_count], binary[train_count:]),
        "groups": lambda: testing.assert_no_shared_groups(train.user, test.user),
        "time": lambda: testing.assert_train_before_test(train.time, test.time),
        "class shares": lambda: testing.assert_similar_class_shares(train.y, test.y),
        "all, on a mixed data frame": lambda: testing.assert_sound_split(
            train, test, y="y", groups="user", time="time"
        ),
        "label proxy": lambda: testing.assert_no_label_proxy(frame, "y"),
    }


def measure_cpu_seconds(check):
    start = time.process_time()
    with suppress(AssertionError):
        check()
    return time.process_time() - start


def main():
    small, large = (
        {name: measure_cpu_seconds(check) for name, check in create_checks(row_count).items()}
        for row_count in ROW_COUNTS
    )
    print(f"{'':30}{ROW_COUNTS[0]:>10,}{ROW_COUNTS[1]:>11,}{'ratio':>7}")
    for name in small:
        print(f"{name:30}{small[name]:9.2f}s{large[name]:10.2f}s{large[name] / small[name]:7.1f}")


if __name__ == "__main__":
    main()
