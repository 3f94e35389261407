"""Lightning's `Trainer`, which calls the hooks of a module and of a data module."""

from collections.abc import Mapping, Sequence

from leakguard.analysis.domain.facts import Evaluation
from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.library.artifacts import load_written_file, record_file_write
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import create_estimator, set_estimator_state
from leakguard.analysis.library.networks import modules, training
from leakguard.analysis.state.context import Context, LoopState
from leakguard.analysis.state.inspection import (
    collect_reachable_values,
    collect_scores,
    convert_taint_kinds,
    get_constant,
    resolve_value,
)
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ClassValue,
    Constant,
    DictValue,
    EstimatorValue,
    ExternalSymbol,
    InstanceValue,
    SequenceValue,
    Statistic,
    TableValue,
    UnionValue,
    UnknownValue,
)
from leakguard.analysis.transfer import tensors
from leakguard.analysis.transfer.datasets import has_member
from leakguard.analysis.transfer.joins import add_selection_taints
from leakguard.analysis.transfer.positions import select_unknown_subset
from leakguard.analysis.transfer.scoring import record_model_selection, record_score_reports
from leakguard.analysis.transfer.tables import to_table_state
from leakguard.catalog import Entry

_HOOK_NAMES_BY_METHOD = {
    "fit": ("train", "training"),
    "validate": ("val", "validation"),
    "test": ("test", "test"),
    "predict": ("predict", "predict"),
}
"""For each method of `Trainer`: the prefixes of its `_dataloader` and `_step` hooks."""

_CHECKPOINT_PATH = "best_model_path"


def call_lightning_method(call: LibraryCall, trainer: EstimatorValue) -> AbstractValue | None:
    context, stage = call.context, call.name
    if stage not in _HOOK_NAMES_BY_METHOD:
        return None
    for name, value in (
        ("lightning_module", call.get_argument(0, "model")),
        ("datamodule", _find_data_module(call)),
    ):
        if value:
            context.heap.set_item(trainer, trainer.params, name, value)
    model = resolve_value(trainer.params.get("lightning_module") or context.create_unknown())
    for module in model.alternatives if isinstance(model, UnionValue) else [model]:
        network = modules.get_network(module) or modules.refine_to_network(
            context, module if isinstance(module, UnknownValue) else context.create_unknown()
        )
        for owner in (trainer.params.get("datamodule"), module):
            _run_setup(context, owner, stage)
        loaders = _get_loaders(call, trainer, module, stage)
        if stage == "fit":
            _run_fit(call, trainer, module, network, loaders)
            result: AbstractValue = NONE
        else:
            _load_checkpoint(call, trainer, network)
            result = _run_epoch(context, module, network, stage, loaders)
    metrics = context.create_dict(
        {str(name): value for name, value in context.networks.logged_scores.items()}
    )
    context.heap.set_item(trainer, trainer.params, "callback_metrics", metrics)
    return result


def _find_data_module(call: LibraryCall) -> AbstractValue | None:
    value = call.get_argument(1, "datamodule", "train_dataloaders", "dataloaders")
    is_described = isinstance(value, EstimatorValue) and "train" in value.params
    is_module = isinstance(value, InstanceValue) and any(
        has_member(value, f"{prefix}_dataloader") for prefix, _ in _HOOK_NAMES_BY_METHOD.values()
    )
    is_opaque = isinstance(value, UnknownValue) or tensors.is_tensor(value)
    is_only_data = call.get_argument(2, "val_dataloaders") is None and len(call.args) > 1
    return (
        value
        if is_module or is_described or (is_opaque and is_only_data) or "datamodule" in call.kwargs
        else None
    )


def _call_hook(
    context: Context, owner: AbstractValue | None, name: str, *args: AbstractValue
) -> AbstractValue | None:
    if isinstance(owner, InstanceValue) and has_member(owner, name):
        return context.call_method(owner, name, *args)
    return None


def _run_setup(context: Context, owner: AbstractValue | None, stage: str) -> None:
    """Call `setup`. A split statement that an earlier stage ran is assumed to repeat its split."""
    if not isinstance(owner, InstanceValue):
        return
    previous = dict(owner.attributes)
    if not any(isinstance(value, TableValue) for value in previous.values()):
        _call_hook(context, owner, "prepare_data")
    _call_hook(context, owner, "setup", Constant(stage))
    for name, value in previous.items():
        sites = _get_split_sites(value)
        if sites and sites == _get_split_sites(owner.attributes[name]):
            context.heap.set_item(owner, owner.attributes, name, value)


def _get_split_sites(value: AbstractValue) -> set[object]:
    partitions = value.state.rows.partitions if isinstance(value, TableValue) else []
    return {partition.split.site for partition in partitions if partition.split}


def _get_loaders(
    call: LibraryCall, trainer: EstimatorValue, module: AbstractValue, stage: str
) -> list[AbstractValue]:
    context, prefix = call.context, _HOOK_NAMES_BY_METHOD[stage][0]
    data_module = trainer.params.get("datamodule")
    position = 1 if stage == call.name else 2
    loaders = call.get_argument(position, f"{prefix}_dataloaders", "dataloaders")
    if loaders is None or loaders is data_module:
        name = f"{prefix}_dataloader"
        loaders = _call_hook(context, data_module, name) or _call_hook(context, module, name)
    if loaders is None and isinstance(data_module, EstimatorValue):
        loaders = _get_described_loader(context, data_module, prefix)
    elif loaders is None and data_module and not isinstance(data_module, InstanceValue):
        state = to_table_state(context, data_module)
        rows = select_unknown_subset(context, state.rows, prefix)
        loaders = context.create_table(state.replace_rows(rows))
    if isinstance(loaders, SequenceValue):
        return list(loaders.items.values)
    return [loaders] if loaders and loaders != NONE else []


def _get_described_loader(
    context: Context, data_module: EstimatorValue, prefix: str
) -> AbstractValue | None:
    """Return the argument with the role `prefix`, which indexes `data` if there is one."""
    rows, graph = data_module.params.get(prefix), data_module.params.get("data")
    if rows is None or graph is None:
        return rows
    loader = ExternalSymbol("torch_geometric.loader.NeighborLoader")
    return context.call_value(loader, [graph], {"input_nodes": rows})


def _run_epoch(
    context: Context,
    module: AbstractValue,
    network: EstimatorValue,
    stage: str,
    loaders: list[AbstractValue],
) -> AbstractValue:
    """Run the step hook of `stage` on a batch of each loader, and then its epoch-end hooks."""
    loader_prefix, prefix = _HOOK_NAMES_BY_METHOD[stage]
    evaluation_count, outputs = len(context.facts.evaluations), []
    context.call_method(network, "train", Constant(stage == "fit"))
    for loader in loaders:
        batch = tensors.create_batch(context, to_table_state(context, loader))
        loop = LoopState(context.next_timestamp(), is_over_rows=True, is_over_batches=True)
        with context.enter_loop(loop):
            output = _call_hook(context, module, f"{prefix}_step", batch, context.create_unknown())
            if stage == "predict":
                output = output or modules.apply_network(context, network, [batch])
            elif len(context.facts.evaluations) == evaluation_count:
                predicted = modules.apply_network(context, network, [batch]).state
                output = tensors.score_tensor(
                    context, tensors.compare_with_own_labels(context, predicted)
                )
            if stage == "fit" and not training.backpropagate_losses(
                context, [output or NONE], True
            ):
                predicted_batch = modules.apply_network(context, network, [batch])
                training.backpropagate_losses(context, [predicted_batch], has_step=True)
        outputs.append(output or NONE)
    collected = context.create_sequence(outputs, is_exact=False)
    if stage == "predict" or not loaders:
        return collected
    _call_hook(context, module, f"{prefix}_epoch_end", collected)
    _call_hook(context, module, f"on_{loader_prefix if stage == 'fit' else prefix}_epoch_end")
    score = Statistic(scores=frozenset(context.facts.evaluations[evaluation_count:]))
    record_score_reports(context, score)
    return score


def _run_fit(
    call: LibraryCall,
    trainer: EstimatorValue,
    module: AbstractValue,
    network: EstimatorValue,
    loaders: list[AbstractValue],
) -> None:
    context = call.context
    context.networks.logged_scores = {}
    validation_loaders = _get_loaders(call, trainer, module, "validate")
    with context.enter_loop():
        _run_epoch(context, module, network, "fit", loaders)
        validation = _run_epoch(context, module, network, "validate", validation_loaders)
    callbacks = [
        callback
        for callback in collect_reachable_values(trainer.params.get("callbacks", NONE))
        if isinstance(callback, EstimatorValue) and callback.entry.kind == "stopper"
    ]
    default = create_estimator(context, Entry("stopper", picks=True), "", (), {})
    checkpoints = [callback for callback in callbacks if callback.entry.picks] or [default]
    context.heap.set_item(trainer, trainer.params, "checkpoint_callback", checkpoints[0])
    for callback in sorted({*callbacks, *checkpoints}, key=lambda c: (c.entry.picks, c.created_at)):
        scores = _get_monitored_scores(context, callback, validation)
        taints = convert_taint_kinds(
            record_model_selection(context, scores) if scores else frozenset(),
            [TaintKind.MODEL_SELECTION],
            TaintKind.EARLY_STOPPING,
        )
        if callback.entry.picks:
            path = Constant(f"checkpoint {callback.created_at}")
            context.heap.set_item(callback, callback.params, _CHECKPOINT_PATH, path)
            record_file_write(context, path, add_selection_taints(context, module, taints))
        else:
            state = network.state._replace(fit_taints=network.state.fit_taints | taints)
            set_estimator_state(context, network, state)


def _get_monitored_scores(
    context: Context, callback: EstimatorValue, validation: AbstractValue
) -> frozenset[Evaluation]:
    arguments = dict(zip(callback.entry.arguments, callback.args, strict=False)) | callback.params
    monitor = arguments.get("monitor", NONE)
    if monitor == NONE:
        return frozenset()
    name = get_constant(monitor)
    logged = context.networks.logged_scores.get(name)
    if not (logged and collect_scores(logged)) and "train" not in str(name):
        logged = validation
    return training.filter_held_out_scores(context, collect_scores(logged or NONE))


def _load_checkpoint(call: LibraryCall, trainer: EstimatorValue, network: EstimatorValue) -> None:
    context, path = call.context, call.get_argument(2, "ckpt_path")
    if path == Constant("best") or (path is None and call.get_argument(0, "model") is None):
        callback = trainer.params.get("checkpoint_callback")
        path = callback and context.get_attribute(callback, _CHECKPOINT_PATH)
    if path and path != Constant("last"):
        stored = modules.get_network(load_written_file(context, path))
        context.call_method(network, "load_state_dict", stored or context.create_unknown())


def call_inherited_hook(
    context: Context,
    instance: InstanceValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    """Call a method that `instance` inherits from `LightningModule` or `LightningDataModule`."""
    if name == "save_hyperparameters":
        arguments = dict(context.current_frame.scope.bindings)
        hparams = create_estimator(context, Entry("settings"), "", (), arguments)
        context.heap.set_item(instance, instance.attributes, "hparams", hparams)
        return NONE
    if name not in ("log", "log_dict") or not modules.get_network(instance):
        return None
    first, second = [*args, *kwargs.values(), NONE, NONE][:2]
    entries = first.entries if isinstance(first, DictValue) else {get_constant(first): second}
    for key, value in entries.items():
        if isinstance(value, EstimatorValue):
            value = value.state.best_result or NONE
        context.networks.logged_scores[key] = tensors.convert_to_score(context, value)
        record_score_reports(context, context.networks.logged_scores[key])
    return NONE


def load_from_checkpoint(
    context: Context,
    cls: ClassValue,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    path = kwargs.get("checkpoint_path") or (*args, NONE)[0]
    return load_written_file(context, path) or context.call_value(cls, [], kwargs)
