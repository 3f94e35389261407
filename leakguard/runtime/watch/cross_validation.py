"""Handlers for scikit-learn's cross-validation functions, and for leakguard's harness."""

import weakref
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leakguard.runtime.base.estimators import iter_components
from leakguard.runtime.base.folds import Fold
from leakguard.runtime.data.tables import TableView, create_table_view
from leakguard.runtime.watch import estimators
from leakguard.runtime.watch.calls import (
    UNWATCHED,
    WATCHED,
    HandlerGenerator,
    InterceptedCall,
    NestedCallPolicy,
    record_handler_error,
)
from leakguard.runtime.watch.classification import WatchEvaluation, WatchLeak, classify_evaluation
from leakguard.runtime.watch.fits import FitRecord
from leakguard.runtime.watch.predictions import ObservedPrediction
from leakguard.runtime.watch.registry import (
    FIT_RECORDS,
    collect_inherited_taints,
    encode_labels,
    measure_duplicate_rows,
    resolve_rows,
)
from leakguard.runtime.watch.scoring import record_evaluation
from leakguard.runtime.watch.sites import BytecodeSite
from leakguard.runtime.watch.training import LabelProxyCheck

# The harness may derive thousands of leave-one-out folds from one fit.
_MAX_HARNESS_FOLDS = 100


class _FoldObserver:
    """Classifies each fold as the splitter yields it, so the fits may run in any process."""

    def __init__(
        self,
        call: InterceptedCall,
        estimator: object,
        data: Any,
        table: TableView,
        labels: TableView | None,
    ) -> None:
        components = list(iter_components(estimator))
        self._call = call
        rows = resolve_rows(data, table, call.recording)
        measure_duplicate_rows(estimator, table, rows, call.recording)
        self.rows = replace(rows, index=np.arange(len(rows), dtype=np.uint64))
        self._labels = encode_labels(labels, table.row_count)
        self._fit_template = FitRecord(
            call.site,
            estimators.get_class_name(estimator),
            self.rows,
            can_memorise_rows=self._labels is not None
            and estimators.can_memorise_rows(components[-1]),
            selection_taints=collect_inherited_taints(components, call.recording),
        )
        self._proxy_check = LabelProxyCheck(estimator, table, rows, labels)
        self._has_intercepted_split = False
        self.fold_evaluations: list[WatchEvaluation] = []
        self.fold_fits: list[FitRecord] = []
        """The fit of each fold, if the call has `return_estimator=True`."""

    def handle_nested_call(self, name: str, args: tuple[Any, ...], result: Any) -> Any:
        if name == "split" and not self._has_intercepted_split:
            self._has_intercepted_split = True
            return self.intercept_folds(result)
        return self._proxy_check.handle_nested_call(name, args, result)

    def intercept_folds(self, folds: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
        row_indices = np.arange(len(self.rows))
        for train, test in folds:
            try:
                with np.errstate(all="ignore"):
                    self.fold_evaluations.append(
                        self._classify_fold(row_indices[train], row_indices[test])
                    )
            except Exception as error:
                record_handler_error(self._call, error)
            yield train, test

    def _classify_fold(self, train: Any, test: Any) -> WatchEvaluation:
        train_labels, test_labels = (
            (None, None) if self._labels is None else (self._labels[train], self._labels[test])
        )
        fit = replace(self._fit_template, rows=self.rows.take_rows(train), labels=train_labels)
        if self._call.kwargs.get("return_estimator"):
            self.fold_fits.append(fit)
        return classify_evaluation(
            fit,
            self.rows.take_rows(test),
            test_labels,
            fit.site,
            self._call.recording.collision_probabilities,
        )

    def merge_evaluations(self) -> WatchEvaluation:
        site, row_count = self._call.site, sum(fold.row_count for fold in self.fold_evaluations)
        leaks = Counter(
            {WatchLeak("LG501", site, proxy): row_count for proxy in self._proxy_check.proxies}
        )
        first_leaks: dict[tuple[str, BytecodeSite], WatchLeak] = {}
        for fold in self.fold_evaluations:
            for leak, count in fold.leaks.items():
                leaks[first_leaks.setdefault((leak.code, leak.site), leak)] += count
        if self._proxy_check.is_inconclusive and not self._proxy_check.proxies:
            reason = "a column is a label proxy, and whether the workers' fits drop it was not seen"
            self._call.recording.add_unobserved_call(site, reason)
        return WatchEvaluation(
            site,
            row_count,
            leaks,
            self._fit_template.sequence_number,
            self.rows.checksum,
            is_held_out=all(fold.is_held_out for fold in self.fold_evaluations),
            selection_sites=self.fold_evaluations[0].selection_sites,
        )


def _create_observer(
    call: InterceptedCall, estimator: object, data: Any, labels: Any
) -> _FoldObserver | None:
    table = create_table_view(data)
    if table is None:
        call.recording.add_unobserved_call(call.site, "the cross-validated rows could not be read")
        return None
    return _FoldObserver(call, estimator, data, table, create_table_view(labels))


def handle_harness_folds(call: InterceptedCall) -> HandlerGenerator:
    """Handle `HarnessJob.create_folds`, which creates the outer folds of an estimate."""
    _, scheme = yield UNWATCHED
    _record_harness_folds(call, scheme.folds)


def handle_harness_resamples(call: InterceptedCall) -> HandlerGenerator:
    """Handle `HarnessJob.run_folds` on bootstrap samples, which are scored out of bag."""
    if call.args[0].dataset.original_indices is not None:
        _record_harness_folds(call, call.args[1])
    yield WATCHED


def _record_harness_folds(call: InterceptedCall, folds: Sequence[Fold]) -> None:
    job = call.args[0]
    observer = _create_observer(call, job.plan.estimator, job.dataset.X, job.dataset.y)
    if observer is None:
        return
    sampled_folds = folds[:: -(-len(folds) // _MAX_HARNESS_FOLDS)]
    disjoint_folds = (
        (np.unique(train), np.setdiff1d(test, train)) for train, test in sampled_folds
    )
    deque(observer.intercept_folds(fold for fold in disjoint_folds if len(fold[1])), maxlen=0)
    call.recording.fit_count += len(folds)
    record_evaluation(call, observer.merge_evaluations())


def handle_cross_validation(call: InterceptedCall) -> HandlerGenerator:
    observer = _create_observer(call, *map(call.get_argument, range(3)))
    if observer is None:
        return
    result = yield NestedCallPolicy(listener=observer.handle_nested_call)
    if not observer.fold_evaluations:
        call.recording.add_unobserved_call(
            call.site, "the folds of this cross-validation were not seen"
        )
        return
    call.recording.fit_count += len(observer.fold_evaluations)
    record_evaluation(call, observer.merge_evaluations())
    if observer.fold_fits:
        for estimator, fit in zip(result["estimator"], observer.fold_fits, strict=True):
            rows = replace(fit.rows, index=None)
            FIT_RECORDS.set_value(
                estimator,
                FitRecord(fit.site, fit.estimator_name, rows, fit.labels, fit.can_memorise_rows),
            )
    elif isinstance(result, np.ndarray):
        prediction = ObservedPrediction(
            call.site, None, observer.rows, recording_ref=weakref.ref(call.recording)
        )
        prediction.store_result(result)
        call.recording.add_prediction(prediction)
