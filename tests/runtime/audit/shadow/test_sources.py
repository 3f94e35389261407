import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from leakguard.runtime.audit.shadow.sources import sample_different_labels


@given(st.lists(st.integers(0, 4), min_size=2).filter(lambda labels: len(set(labels)) > 1))
def test_sampled_label_differs_from_original_label(labels):
    labels = np.array(labels)
    assert (labels[sample_different_labels(labels, labels)] != labels).all()
