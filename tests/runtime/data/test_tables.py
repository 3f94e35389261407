import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

from leakguard.runtime.data.hashed_rows import match_sorted_codes
from leakguard.runtime.data.tables import create_table_view

CELLS = st.sampled_from([0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 1e6, np.nan])
MATRICES = arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=6), elements=CELLS)


@settings(max_examples=40)
@given(MATRICES)
def test_row_hash_is_independent_of_container(cells):
    containers = [
        cells.astype(np.float32),
        np.asfortranarray(cells),
        cells.tolist(),
        cells.astype(object),
        sparse.coo_array(cells),
        pd.DataFrame(cells),
        pd.DataFrame(cells).astype({0: "Float64"}),
    ]
    for container in containers:
        assert (
            create_table_view(container).row_hashes.tolist()
            == create_table_view(cells).row_hashes.tolist()
        )


@settings(max_examples=40)
@given(MATRICES)
def test_hashes_are_equal_if_and_only_if_rows_are_equal(cells):
    hashes = create_table_view(cells).row_hashes
    filled = np.nan_to_num(cells, nan=7)
    assert ((hashes[:, None] == hashes) == (filled[:, None] == filled).all(axis=2)).all()


def test_chunked_hashing_matches_unchunked_hashing(rng):
    cells = rng.normal(size=(3000, 70))
    assert (
        create_table_view(cells).row_hashes[2900:] == create_table_view(cells[2900:]).row_hashes
    ).all()


def test_distinct_text_and_record_rows_have_distinct_hashes():
    assert len(set(create_table_view(["a b", "a c", "a b"]).row_hashes)) == 2
    assert len(set(create_table_view([{"a": 1}, {"a": 2}, {"a": 1}]).row_hashes)) == 2
    assert len(set(create_table_view([["a"], ["a", "b"], ["a"]]).row_hashes)) == 2


@pytest.mark.parametrize("data", [None, 3, "text", [], iter([1]), np.empty((0, 2)), pd.DataFrame()])
def test_create_table_view_returns_none_for_empty_or_non_tabular_input(data):
    assert create_table_view(data) is None


@pytest.mark.parametrize(
    ("size", "upper_bound"), [(50, 80), (5000, 8000), (5000, 10), (5000, 2**60)]
)
def test_match_sorted_codes_agrees_with_numpy_isin(size, upper_bound, rng):
    codes, reference = rng.integers(upper_bound, size=(2, size)).astype(np.uint64)
    assert (match_sorted_codes(codes, np.sort(reference)) == np.isin(codes, reference)).all()
