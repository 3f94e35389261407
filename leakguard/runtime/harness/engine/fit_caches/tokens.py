"""Tokenises each document once, for all folds and candidates of a text vectoriser."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable
from itertools import islice, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from leakguard.runtime.harness.engine.fit_caches.base import FitCache
from leakguard.runtime.harness.engine.sklearn_names import get_sklearn_class_name

Integers = NDArray[np.int32]

_ANALYZER_PARAMETERS = (
    "analyzer",
    "lowercase",
    "ngram_range",
    "preprocessor",
    "stop_words",
    "strip_accents",
    "token_pattern",
    "tokenizer",
)


def get_analyzer_key(estimator: Any) -> Hashable | None:
    """Return a key that is equal for vectorisers with equal tokens, or None if there is none.

    A user's function may have state, so its tokens are never cached.
    """
    if get_sklearn_class_name(estimator) not in ("CountVectorizer", "TfidfVectorizer"):
        return None
    values = [getattr(estimator, name) for name in _ANALYZER_PARAMETERS]
    has_plain_values = all(
        isinstance(value, str | bool | tuple | list | frozenset | None) for value in values
    )
    return repr(values) if has_plain_values and estimator.input == "content" else None


class TokenCache(FitCache):
    """Stores each document's term counts, which do not depend on any other document.

    The vocabulary still contains only the terms of the documents that are fitted.
    """

    method_name = "_count_vocab"

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._term_ids: dict[str, int] = {}
        self._terms: list[str] = []
        self._counts_by_document: dict[str, Integers] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return TokenCache, ()  # A worker process starts with an empty cache.

    def call_method(
        self, model: Any, original: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        documents = list(args[0])
        [has_fixed_vocabulary] = [*args[1:], *kwargs.values()]
        if not documents or not all(isinstance(document, str) for document in documents):
            return original(documents, has_fixed_vocabulary)
        rows = self._count_terms(documents, model.build_analyzer())
        term_ids, counts = np.concatenate(rows, axis=1)
        if not 0 < len(term_ids) < 2**31:
            return original(documents, has_fixed_vocabulary)
        distinct_ids = _get_ids_in_first_use_order(term_ids)
        terms = map(self._terms.__getitem__, distinct_ids.tolist())
        columns = np.empty(term_ids.max() + 1, np.int32)
        if has_fixed_vocabulary:
            vocabulary = model.vocabulary_
            columns[distinct_ids] = list(map(vocabulary.get, terms, repeat(-1)))
        else:
            vocabulary = dict(zip(terms, range(len(distinct_ids)), strict=True))
            columns[distinct_ids] = np.arange(len(distinct_ids))
        indices = columns[term_ids]
        row_starts = np.cumsum([0, *(row.shape[1] for row in rows)], dtype=np.int32)
        known_mask = indices >= 0
        row_starts -= np.searchsorted(np.flatnonzero(~known_mask), row_starts).astype(np.int32)
        matrix = csr_array(
            (counts[known_mask], indices[known_mask], row_starts),
            shape=(len(documents), len(vocabulary)),
            dtype=model.dtype,
        )
        matrix.sort_indices()
        return vocabulary, matrix

    def _count_terms(self, documents: list[str], analyze: Callable[[str], Any]) -> list[Integers]:
        """Return for each document an array with two rows: term ids, and their counts."""
        with self._lock:
            term_ids = self._term_ids
            for document in documents:
                if document not in self._counts_by_document:
                    counts = Counter(analyze(document))
                    ids = [term_ids.setdefault(term, len(term_ids)) for term in counts]
                    row = np.array([ids, list(counts.values())], np.int32)
                    self._counts_by_document[document] = row
            if len(self._terms) < len(term_ids):
                self._terms.extend(islice(term_ids, len(self._terms), None))
            return [self._counts_by_document[document] for document in documents]


def _get_ids_in_first_use_order(term_ids: Integers) -> Integers:
    """Return the distinct ids in scikit-learn's order, on which the rounding of norms depends."""
    positions = np.arange(len(term_ids), dtype=np.int32)
    first_positions = np.full(term_ids.max() + 1, len(term_ids), np.int32)
    np.minimum.at(first_positions, term_ids, positions)
    return term_ids[first_positions[term_ids] == positions]
