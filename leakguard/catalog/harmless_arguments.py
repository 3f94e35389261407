"""The arguments that a handler need not read, because they change no row's identity or lineage."""

from leakguard.catalog.entries import EntryKind

HARMLESS_KEYWORDS = frozenset(
    # Storage, performance and diagnostics.
    "copy device dtype error_score errors generator kind layout maintain_order multithreaded "
    "n_jobs name names num_parallel_calls num_proc num_workers order out parallel "
    "persistent_workers pin_memory pre_dispatch prefetch_factor requires_grad stable "
    "validate verbose verbose_eval verify_integrity worker_init_fn "
    # The labels and the shape of the result.
    "as_pandas as_tuple col_level columns drop drop_last drop_remainder feature_name "
    "feature_names ignore_index index join keepdim keepdims keys level levels like na_position "
    "nulls_last regex sort suffixes "
    # Batching, and properties of a data set that are not rows.
    "batch_size buffer_size cat_features categorical_feature collate_fn enable_categorical "
    "free_raw_data missing nthread params reference shuffle silent weight "
    # What a cross-validation computes on each fold.
    "fit_params method metrics n_permutations param_name param_range return_estimator "
    "return_indices return_times return_train_score scoring show_stdv train_sizes "
    # Sizes, seeds and probabilities of a random draw.
    "low p random_state seed weights".split()
)

COVARIATE_KEYWORDS = frozenset({"future_covariates", "past_covariates"})
"""A forecaster cuts these to its training period, so only what their columns have learnt counts."""

ROW_SELECTING_KINDS: frozenset[EntryKind] = frozenset(
    {"filter", "take", "slice", "head", "tail", "sample", "difference", "delete"}
)
"""An unread argument may select other rows, so it also blocks findings that depend on the rows."""
OPTION_SENSITIVE_KINDS: frozenset[EntryKind] = ROW_SELECTING_KINDS | {
    "split", "chunks", "shuffle", "sort", "reindex", "lag", "fill_backward", "cross_predict",
}  # fmt: skip
"""Any unread keyword matters. For the other kinds, only an argument that holds rows does."""
UNCHECKED_KINDS: frozenset[EntryKind] = frozenset({
    "source", "archive", "bundled", "random", "blank", "save", "inert", "plot", "report", "path",
    "model", "transformer", "sampler", "pipeline", "union", "search", "frozen", "trainer",
    "stopper", "study", "scorer", "settings", "splitter", "minimise", "operator", "rowwise",
    "experiment", "seed",
})  # fmt: skip
"""Their handlers store or combine every argument, or return nothing that a score depends on."""
