"""Def-use queries that match how user code uses a prediction or a score."""

import ast
import inspect
import re
from dataclasses import replace
from numbers import Number
from types import ModuleType

from leakguard.catalog.methods import is_predict_method
from leakguard.runtime.watch.def_use import TrackedValue, UseQuery
from leakguard.runtime.watch.scopes import get_callee_name

# The values of `TrackedValue.state`.
MAXIMUM_STATE, _MINIMUM_STATE = "maximum", "minimum"
_RESIDUALS_STATE, _LOSSES_STATE = "residuals", "losses"
CURVE_STATE, _THRESHOLD_STATE, _DECISIONS_STATE = "curve", "threshold", "decisions"

_AVERAGING_OPERATIONS = frozenset(
    {"mean", "nanmean", "fmean", "average", "sum", "nansum", "count_nonzero", "median"}
)
_STATE_BY_COMPARISON = {
    **dict.fromkeys(("Eq", "NotEq", "BitAnd", "eq", "ne", "equal", "not_equal"), _LOSSES_STATE),
    **dict.fromkeys(("Sub", "sub", "subtract"), _RESIDUALS_STATE),
}
_MAGNITUDE_OPERATIONS = frozenset(
    {"Pow", "Mult", "abs", "absolute", "fabs", "square", "power", "pow"}
)
_DISPERSION_OPERATIONS = frozenset({"MatMult", "dot", "norm", "var", "std"})
_CORRELATION_OPERATIONS = frozenset(
    {"corrcoef", "corr", "pearsonr", "spearmanr", "kendalltau", "crosstab"}
)
_INSPECTION_OPERATIONS = frozenset(
    {"shape", "dtype", "size", "ndim", "index", "len", "type", "isinstance", "set", "unique"}
    | {"all", "any", "std", "var", "isnan", "isfinite", "isin", "bincount", "allclose"}
    | {"array_equal", "approx", "print", "diff", "value_counts", "Counter"}
)
# Their arguments give only a shape, a type or a device, as in `target.view_as(prediction)`.
_CONVERSIONS = frozenset({"view", "view_as", "reshape", "expand_as", "type_as", "to", "astype"})
_TENSOR_METRIC_PATTERN = re.compile(r"loss|criterion|entropy|metric|accuracy|^update$", re.I)
_METRIC_SUFFIXES = ("_score", "_loss", "_matrix", "_report", "_corrcoef", "_support")
_STATE_BY_EXTREMUM_OPERATION = {
    **dict.fromkeys(("max", "argmax", "idxmax", "nanmax", "nanargmax"), MAXIMUM_STATE),
    **dict.fromkeys(("min", "argmin", "idxmin", "nanmin", "nanargmin"), _MINIMUM_STATE),
}
_STATE_BY_INEQUALITY = {
    **dict.fromkeys(("Gt", "GtE", "assertGreater", "assertGreaterEqual"), MAXIMUM_STATE),
    **dict.fromkeys(("Lt", "LtE", "assertLess", "assertLessEqual"), _MINIMUM_STATE),
}


class ScoringQuery(UseQuery):
    """Matches a prediction compared with labels and averaged: `(model.predict(X) == y).mean()`."""

    def handle_operand(
        self, node: ast.AST, parent: ast.AST | None, value: TrackedValue
    ) -> bool | None:
        match parent:
            case ast.Subscript() if _is_row_selection(parent, node):
                return False
            case (
                ast.Compare(left=left, ops=[operator], comparators=[right])
                | ast.BinOp(left=left, op=operator, right=right)
            ):
                operand = right if node is left else left
                return self.handle_operation(type(operator).__name__, parent, [operand], value)
            case ast.AugAssign() | ast.If(body=[ast.AugAssign(), *_]) if (
                value.state == _LOSSES_STATE
            ):
                return True
            case ast.comprehension(ifs=conditions) if node in conditions:
                return value.state == _LOSSES_STATE
        return None

    def handle_operation(
        self, name: str, result: ast.expr, operands: list[ast.expr], value: TrackedValue
    ) -> bool:
        if name in _STATE_BY_COMPARISON and any(map(self._can_be_labels, operands)):
            state = _LOSSES_STATE if value.state == _LOSSES_STATE else _STATE_BY_COMPARISON[name]
            return self.trace_value(result, replace(value, state=state, tuple_index=None))
        if value.state and name in _MAGNITUDE_OPERATIONS:
            return self.trace_value(result, replace(value, state=_LOSSES_STATE))
        if value.state and name in _DISPERSION_OPERATIONS:
            return True
        if name in _AVERAGING_OPERATIONS:
            # A mean over the members of an ensemble is still a prediction.
            is_by_row = bool(operands) and "sum" not in name
            return value.state == _LOSSES_STATE or (is_by_row and self.trace_value(result, value))
        if name in _CORRELATION_OPERATIONS:
            return any(map(self._can_be_labels, operands))
        if name in _INSPECTION_OPERATIONS or name in ("min", "max") or name.startswith("assert"):
            return False
        return not _is_metric_call(self, result) and self.trace_value(result, value)

    def can_enter_call(self, operands: list[ast.expr], value: TrackedValue) -> bool:
        return bool(value.state) or any(map(self._can_be_labels, operands))

    def _can_be_labels(self, node: ast.expr) -> bool:
        """Return whether `node` is neither a constant nor another prediction."""
        match node:
            case ast.Call(func=ast.Attribute(value=tensor, attr=name)) if name in _CONVERSIONS:
                return self._can_be_labels(tensor)
        if any(
            map(
                self._is_prediction_function,
                map(get_callee_name, self.scope.iter_source_nodes(node)),
            )
        ):
            return False
        functions = {child.func for child in ast.walk(node) if isinstance(child, ast.Call)}
        names = (child for child in ast.walk(node) if isinstance(child, ast.Name))
        return any(name not in functions and not self._is_constant(name.id) for name in names)

    def _is_prediction_function(self, name: str) -> bool:
        return bool(name) and (
            name == self.producer_name or "predict" in name or is_predict_method(name)
        )

    def _is_constant(self, name: str) -> bool:
        if self.scope.has_assignment(name):
            return self.scope.is_scalar(name)
        return isinstance(self.global_variables.get(name), Number | str | ModuleType)


class TensorScoringQuery(ScoringQuery):
    """Also matches PyTorch's idioms: `criterion(outputs, y)`, `torch.max(outputs, 1)[1] == y`."""

    def handle_operation(
        self, name: str, result: ast.expr, operands: list[ast.expr], value: TrackedValue
    ) -> bool:
        if name in ("max", "topk") and operands and not value.state:
            return self.trace_value(result, replace(value, tuple_index=1))
        arguments = result.args if isinstance(result, ast.Call) else ()
        if _TENSOR_METRIC_PATTERN.search(name) and any(map(self._can_be_labels, arguments)):
            return True
        return super().handle_operation(name, result, operands, value)


class PartialScoringQuery(ScoringQuery):
    """Matches a scored subset of a prediction: `f1_score(y[mask], predicted[mask])`."""

    def handle_operand(
        self, node: ast.AST, parent: ast.AST | None, value: TrackedValue
    ) -> bool | None:
        if isinstance(parent, ast.Subscript) and _is_row_selection(parent, node):
            return self.trace_value(parent, replace(value, is_row_subset=True))
        return super().handle_operand(node, parent, value)

    def handle_operation(
        self, name: str, result: ast.expr, operands: list[ast.expr], value: TrackedValue
    ) -> bool:
        if _is_metric_call(self, result):
            return value.is_row_subset and any(map(self._can_be_labels, operands))
        return super().handle_operation(name, result, operands, value)


def _is_metric_call(query: UseQuery, node: ast.expr) -> bool:
    """Return whether `node` calls a scikit-learn metric, which the watch intercepts."""
    function = query.resolve_global(node.func) if isinstance(node, ast.Call) else None
    return inspect.isfunction(function) and function.__module__.startswith("sklearn.metrics")


def _is_row_selection(subscript: ast.Subscript, node: ast.AST) -> bool:
    rows = subscript.slice.elts[0] if isinstance(subscript.slice, ast.Tuple) else subscript.slice
    is_full_slice = isinstance(rows, ast.Slice) and not (rows.lower or rows.upper or rows.step)
    return subscript.value is node and not is_full_slice and not isinstance(rows, ast.Constant)


class ScoreEqualityQuery(UseQuery):
    """Matches a score tested for equality with another, as after saving and loading a model."""

    def handle_operand(
        self, node: ast.AST, parent: ast.AST | None, value: TrackedValue
    ) -> bool | None:
        if not isinstance(parent, ast.Compare):
            return None
        operand = parent.comparators[0] if node is parent.left else parent.left
        return isinstance(parent.ops[0], ast.Eq) and self._is_score(operand)

    def handle_operation(
        self, name: str, result: ast.expr, operands: list[ast.expr], value: TrackedValue
    ) -> bool:
        if name.casefold().endswith(("equal", "close")) and name not in _STATE_BY_INEQUALITY:
            return any(map(self._is_score, operands))
        return self.trace_value(result, value)

    def _is_score(self, node: ast.expr) -> bool:
        return bool(self.producer_name) and self.producer_name in map(
            get_callee_name, self.scope.iter_source_nodes(node)
        )


class BestScoreAssertionQuery(UseQuery):
    """Matches an asserted bound on the best of several scores: `assert max(scores) > 0.9`."""

    def handle_operand(
        self, node: ast.AST, parent: ast.AST | None, value: TrackedValue
    ) -> bool | None:
        match parent:
            case ast.Compare(left=left, ops=[operator], comparators=[bound]) if left is node:
                direction = _STATE_BY_INEQUALITY.get(type(operator).__name__, "")
                match self.scope.get_parent(parent):
                    case ast.Assert():
                        return _is_nontrivial_bound(direction, bound, value)
                    case ast.If(body=body) if direction and not isinstance(bound, ast.Constant):
                        return self._trace_branch_assignments(body, TrackedValue(direction))
                return False
            case ast.Compare() | ast.BinOp():
                return False
        return None

    def handle_operation(
        self, name: str, result: ast.expr, operands: list[ast.expr], value: TrackedValue
    ) -> bool:
        if name in _STATE_BY_INEQUALITY:
            return bool(operands) and _is_nontrivial_bound(
                _STATE_BY_INEQUALITY[name], operands[0], value
            )
        if name in _STATE_BY_EXTREMUM_OPERATION:
            return self.trace_value(
                result, TrackedValue(_STATE_BY_EXTREMUM_OPERATION[name], value.tuple_index)
            )
        return name not in _INSPECTION_OPERATIONS and self.trace_value(result, value)

    def _trace_branch_assignments(self, body: list[ast.stmt], value: TrackedValue) -> bool:
        """Trace the variables assigned under `if score > best:`, which hold the best candidate."""
        targets = (node.targets[0] for node in body if isinstance(node, ast.Assign))
        names = (name for node in targets for name in getattr(node, "elts", [node]))
        return any(self.trace_binding(name, value) for name in names)


class TunedThresholdQuery(BestScoreAssertionQuery):
    """Matches a threshold that is selected by scores or from a curve, applied, and scored again."""

    def handle_operand(
        self, node: ast.AST, parent: ast.AST | None, value: TrackedValue
    ) -> bool | None:
        if value.state == CURVE_STATE:
            # The first two items of a curve are its scores at each threshold.
            return self.trace_value(node, TrackedValue(tuple_index=0)) or self.trace_value(
                node, TrackedValue(tuple_index=1)
            )
        if not value.state and self.producer_name in _STATE_BY_EXTREMUM_OPERATION:
            # The score is the `key` of `max` or `min`.
            return self.trace_value(node, TrackedValue(_THRESHOLD_STATE))
        match parent:
            case ast.Compare(ops=[operator]):
                statement = self.scope.get_parent(parent)
                is_inequality = type(operator).__name__ in _STATE_BY_INEQUALITY
                if isinstance(statement, ast.If) and is_inequality and not value.state:
                    return self._trace_branch_assignments(
                        statement.body, TrackedValue(_THRESHOLD_STATE)
                    )
                if value.state == _THRESHOLD_STATE and is_inequality:
                    return self.trace_value(parent, TrackedValue(_DECISIONS_STATE))
                return self.trace_value(parent, value)
        return None

    def handle_operation(
        self, name: str, result: ast.expr, operands: list[ast.expr], value: TrackedValue
    ) -> bool:
        if value.state == _DECISIONS_STATE:
            is_agreement = isinstance(result, ast.Call) and any(
                isinstance(node, ast.Eq | ast.NotEq) for node in ast.walk(result)
            )
            if name.endswith(_METRIC_SUFFIXES) or (name in _AVERAGING_OPERATIONS and is_agreement):
                return True
        elif name in _STATE_BY_EXTREMUM_OPERATION:
            value = TrackedValue(_THRESHOLD_STATE, value.tuple_index)
        return name not in _INSPECTION_OPERATIONS and self.trace_value(result, value)


def _is_nontrivial_bound(direction: str, bound: ast.expr, value: TrackedValue) -> bool:
    """Return whether `bound` constrains the best score in `direction`.

    0 and 1 are the limits of a score's range, so they assert nothing about quality.
    """
    is_trivial = isinstance(bound, ast.Constant) and bound.value in (0, 1)
    return bool(direction) and direction == value.state and not is_trivial
