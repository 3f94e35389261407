from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import train_test_split

from leakguard import testing


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def visits(rng):
    return pd.DataFrame(
        {
            "patient": np.repeat([f"p{number}" for number in range(100)], 2),
            "day": pd.date_range("2024-01-01", periods=200),
            "ward": rng.choice(["north", "south"], 200),
            **{name: rng.normal(size=200) for name in "abcde"},
            "ill": np.arange(200) % 2,
        }
    )


def test_sound_split_passes(visits):
    testing.assert_sound_split(visits[:150], visits[150:], y="ill", groups="patient", time="day")


def test_assert_sound_split_reports_all_failures(visits):
    train, test = visits[:150], visits[140:].query("ill == 1")
    with pytest.raises(AssertionError) as raised:
        testing.assert_sound_split(train, test, y="ill", groups="patient", time="day")
    rows, groups, time, proportions = str(raised.value).splitlines()
    assert rows.startswith("5 of 30 test rows are also training rows: test row 0 (index 141) is")
    assert groups.startswith("5 of 30 test groups, with 5 of 30 test rows")
    assert "'p70' (2 training and 1 test rows)" in groups
    assert time.startswith(
        "9 of 150 training rows are not before the first test row, at 2024-05-21"
    )
    assert "class 0 is 50.0% of training and 0.0% of test rows" in proportions


@settings(max_examples=20)
@given(st.sets(st.integers(0, 79), min_size=1), st.sampled_from([np.asarray, sparse.csr_array]))
def test_shared_rows_are_counted_exactly(shared, container):
    X = np.random.default_rng(0).normal(size=(120, 5))
    test = np.r_[X[80:], X[sorted(shared)]]
    message = (
        f"^{len(shared)} of {len(test)} test rows .*: test row 40 is training row {min(shared)}"
    )
    with pytest.raises(AssertionError, match=message):
        testing.assert_no_shared_rows(container(X[:80]), container(test))


def test_reports_shared_row_in_tiny_table():
    with pytest.raises(AssertionError, match="1 of 2 test rows"):
        testing.assert_no_shared_rows([[1, 2], [3, 4], [5, 6]], [[7, 8], [3, 4]])


def test_columns_are_matched_by_name_and_id_can_be_ignored(visits):
    train, test = visits[:150], visits[145:].assign(patient="new").iloc[:, ::-1]
    testing.assert_no_shared_rows(train, test)
    with pytest.raises(AssertionError, match="5 of 55"):
        testing.assert_no_shared_rows(train, test, ignore="patient")


@pytest.mark.parametrize(
    "generate_data",
    [
        lambda rng: rng.integers(2, size=(600, 5)),
        lambda rng: rng.normal(size=(4000, 1)),
        lambda rng: rng.normal(size=(4000, 2)),
        lambda rng: np.c_[rng.integers(2, size=(1000, 9)), rng.lognormal(size=1000)],
        lambda rng: sparse.random(300, 500, density=0.02, random_state=rng).tocsr(),
        lambda rng: rng.exponential(size=(60_000, 4)) * (rng.random((60_000, 4)) < 0.3),
        lambda rng: [f"message {number}" for number in range(20_000)],
        lambda rng: load_iris().data,
        lambda rng: load_digits().data,
    ],
)
def test_chance_neighbours_are_not_near_duplicates(generate_data, rng):
    testing.assert_no_near_duplicates(*train_test_split(generate_data(rng), random_state=1))


@pytest.mark.parametrize(("column_count", "noise"), [(3, 1e-6), (5, 1e-3), (20, 0.01), (300, 0.01)])
def test_jittered_copies_are_near_duplicates(column_count, noise, rng):
    X = rng.normal(size=(400, column_count)) * rng.lognormal(0, 3, column_count)
    test = np.r_[X[300:], X[10:17] + noise * X.std(axis=0) * rng.normal(size=(7, column_count))]
    testing.assert_no_shared_rows(X[:300], test)
    with pytest.raises(
        AssertionError, match=r"^7 of 107 .* test row 100 is .* from training row 10,"
    ):
        testing.assert_no_near_duplicates(X[:300], test)


def test_rounded_copies_with_missing_values_and_categories_are_near_duplicates(visits):
    table = visits.drop(columns=["patient", "day"])
    table.loc[::3, "a"] = np.nan
    with pytest.raises(AssertionError, match=r"^4 of 54 test rows are near"):
        testing.assert_sound_split(table[:150], pd.concat([table[150:], table[:4].round(3)]))


def test_text_differing_in_case_and_punctuation_is_near_duplicate():
    texts = [f"order {number} arrived {number % 7} days late" for number in range(60)]
    testing.assert_no_near_duplicates(texts[:40], texts[40:])
    with pytest.raises(AssertionError, match=r"^1 of 21 test rows are near"):
        testing.assert_no_near_duplicates(
            texts[:40], [*texts[40:], "Order 3  arrived, 3 days LATE!"]
        )


def test_large_integer_group_ids_do_not_collide():
    ids = 10**17 + np.arange(100)
    testing.assert_no_shared_groups(ids[:50], ids[50:])


@pytest.mark.parametrize(
    "times",
    [
        np.arange(10),
        pd.Series(pd.date_range("2024-01-01", periods=10, tz="Europe/Oslo")),
        pd.date_range("2024-01-01", periods=10),
        [f"2024-01-{day:02}" for day in range(1, 11)],
        list(pd.date_range("2024-01-01", periods=10).date),
    ],
)
def test_training_times_must_precede_test_times(times):
    testing.assert_train_before_test(times[:6], times[6:])
    with pytest.raises(AssertionError, match=r"^1 of 7 training rows are not before"):
        testing.assert_train_before_test(times[:7], times[6:])


def test_assert_train_before_test_enforces_gap(visits):
    testing.assert_train_before_test(visits.day[:100], visits.day[107:], gap=timedelta(days=7))
    with pytest.raises(AssertionError, match=r"^2 of 100"):
        testing.assert_train_before_test(visits.day[:100], visits.day[105:], gap=timedelta(days=7))


def test_class_proportions_may_differ_by_chance_unless_tolerance_is_set():
    train, test = [0] * 40 + [1] * 40, [0] * 12 + [1] * 8
    testing.assert_similar_class_shares(train, test)
    with pytest.raises(AssertionError, match=r"50.0% of training and 60.0% of test"):
        testing.assert_similar_class_shares(train, test, tolerance=0.05)


def test_reports_rare_class_missing_from_test_set():
    with pytest.raises(AssertionError, match=r"class 'fraud' is 2.0% of training and 0.0%"):
        testing.assert_similar_class_shares(["fine"] * 4900 + ["fraud"] * 100, ["fine"] * 1000)


@pytest.mark.parametrize(
    ("run_assertion", "expected_message"),
    [
        (lambda frame: testing.assert_sound_split(frame, frame[:0]), "test must be"),
        (
            lambda frame: testing.assert_sound_split(frame, frame, groups="patent"),
            "no column 'patent'",
        ),
        (
            lambda frame: testing.assert_sound_split(frame, frame, y=frame.ill),
            "a column name or a pair",
        ),
        (
            lambda frame: testing.assert_sound_split(frame, frame, y=(frame.ill, frame.ill[:5])),
            "its y has 5",
        ),
        (lambda frame: testing.assert_no_shared_rows(np.eye(3), np.eye(4)), "3 columns"),
        (
            lambda frame: testing.assert_no_shared_rows(frame, frame.drop(columns="a")),
            "test has no column 'a'",
        ),
        (lambda frame: testing.assert_no_near_duplicates(frame, frame, tolerance=-1), "tolerance"),
        (
            lambda frame: testing.assert_no_shared_groups([1, 2], ["1", "2"]),
            "text in only one of train and test",
        ),
        (lambda frame: testing.assert_no_shared_groups([1, np.nan], [2, 3]), "missing"),
        (lambda frame: testing.assert_train_before_test(["1/2/24"], ["2/2/24"]), "ISO 8601"),
        (
            lambda frame: testing.assert_train_before_test(frame.a, frame.day),
            "a number in one of train and test",
        ),
        (lambda frame: testing.assert_train_before_test(frame.day, frame.day, gap=3), "timedelta"),
        (
            lambda frame: testing.assert_similar_class_shares(frame.a, frame.b),
            "y must hold classes",
        ),
    ],
)
def test_invalid_input_raises_value_error(run_assertion, expected_message, visits):
    with pytest.raises(ValueError, match=expected_message):
        run_assertion(visits)


def test_reports_single_shared_row_with_serial_number(rng):
    rows = np.column_stack([np.arange(1000), rng.integers(3, size=(1000, 2))])
    with pytest.raises(AssertionError, match="1 of 251 test rows"):
        testing.assert_no_shared_rows(rows[:750], rows[749:])


def test_reports_rows_duplicated_only_across_split(rng):
    rows = rng.integers(100, size=(1000, 4))
    with pytest.raises(AssertionError, match="3 of 253 test rows"):
        testing.assert_no_shared_rows(rows[:750], rows[747:])


def test_reports_class_missing_from_small_test_set():
    testing.assert_similar_class_shares([0] * 17 + [1] * 3, [0] * 7 + [1])
    with pytest.raises(AssertionError, match=r"class 1 is 20\.0% of training and 0\.0% of test"):
        testing.assert_similar_class_shares([0] * 16 + [1] * 4, [0] * 8)


def test_assert_no_shared_groups_accepts_sets():
    with pytest.raises(AssertionError, match="1 of 2 test groups"):
        testing.assert_no_shared_groups({"a", "b"}, {"b", "c"})


@pytest.mark.parametrize("unit", ["s", "ms", "us"])
@pytest.mark.parametrize("kind", ["datetime64", "timedelta64"])
def test_shared_rows_are_found_across_time_units(rng, kind, unit):
    times = (np.arange(200) * 3600).astype(f"{kind}[s]").astype(f"{kind}[ns]")
    train = pd.DataFrame({"time": times, "value": rng.normal(size=200)})
    test = train.tail(50).reset_index(drop=True).astype({"time": f"{kind}[{unit}]"})
    with pytest.raises(AssertionError):
        testing.assert_no_shared_rows(train, test)
    testing.assert_no_shared_rows(train.head(150), test)


@pytest.mark.parametrize("row_count", [12, 200])
def test_sound_split_accepts_continuous_target(rng, row_count):
    X, y = rng.normal(size=(row_count, 5)), rng.normal(size=row_count)
    testing.assert_sound_split(X[3:], X[:3], y=(y[3:], y[:3]))
    with pytest.raises(AssertionError):
        testing.assert_sound_split(X, X[:3], y=(y, y[:3]))
