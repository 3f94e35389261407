import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from leakguard.runtime.data import containers

COLUMN = np.array([[10], [11], [12]])


@pytest.mark.parametrize(
    "value",
    [
        COLUMN,
        COLUMN.tolist(),
        (10, 11, 12),
        range(10, 13),
        sparse.coo_matrix(COLUMN),
        pd.DataFrame(COLUMN),
        pd.Series([10, 11, 12]),
        pd.Index([10, 11, 12]),
        pd.Categorical([10, 11, 12]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_rows_are_counted_and_taken_from_every_container(value):
    assert containers.count_rows(value) == 3
    assert containers.to_vector(containers.take_rows(value, np.array([2, 0]))).tolist() == [12, 10]


def test_only_take_and_renumber_resets_integer_index():
    frame = pd.DataFrame(COLUMN)
    assert containers.take_rows(frame, [2, 0]).index.tolist() == [2, 0]
    assert containers.take_and_renumber(frame, [2, 0]).index.tolist() == [0, 1]


def test_mutating_selection_of_all_rows_does_not_mutate_dataframe():
    frame = pd.DataFrame(COLUMN, index=[5, 6, 7])
    selection = containers.take_and_renumber(frame, np.arange(3))
    selection.iloc[0, 0] = 0
    assert frame[0].to_dict() == {5: 10, 6: 11, 7: 12}


@pytest.mark.parametrize("value", ["abc", (1, 2), {"a": 1}, 3, None])
def test_get_table_length_is_negative_for_non_table(value):
    assert containers.get_table_length(value) == -1


@pytest.mark.parametrize("has_pandas", [True, False])
def test_missing_values_do_not_depend_on_whether_pandas_is_imported(has_pandas, monkeypatch):
    if not has_pandas:
        monkeypatch.delitem(sys.modules, "pandas")
    objects = np.array([None, np.nan, np.datetime64("NaT", "s"), "nan", np.inf], dtype=object)
    assert containers.find_missing(objects).tolist() == [True, True, True, False, False]
    assert containers.find_missing(np.array([np.nan, np.inf])).tolist() == [True, False]
