"""Hugging Face's `Trainer`, which takes its model and its data in its constructor."""

from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import create_estimator, record_prediction
from leakguard.analysis.library.metrics import score_model
from leakguard.analysis.library.networks import lightning, modules
from leakguard.analysis.library.tuning import train_with_validation
from leakguard.analysis.state.values import NONE, AbstractValue, EstimatorValue
from leakguard.analysis.transfer.tables import split_labelled_dataset, to_table_state
from leakguard.catalog import Entry

_PARAMETER_NAMES = ("model", "args", "data_collator", "train_dataset", "eval_dataset")


def call_trainer_method(call: LibraryCall, trainer: EstimatorValue) -> AbstractValue | None:
    if "lightning" in trainer.name:
        return lightning.call_lightning_method(call, trainer)
    context = call.context
    arguments = dict(zip(_PARAMETER_NAMES, trainer.args, strict=False)) | trainer.params
    settings = arguments.get("args")
    options = arguments | (settings.params if isinstance(settings, EstimatorValue) else {})
    model = modules.get_network(arguments.get("model"))
    if model is None:
        model = trainer.params["model"] = create_estimator(
            context, modules.NETWORK_ENTRY, "", (), {}
        )
    if call.name == "train":
        dataset = to_table_state(context, arguments.get("train_dataset", NONE))
        train_with_validation(context, model, split_labelled_dataset(context, dataset), options)
        return context.create_unknown()
    scored = call.get_argument(0, "eval_dataset", "test_dataset") or arguments.get("eval_dataset")
    if call.name not in ("evaluate", "predict") or scored in (None, NONE):
        return None
    features, labels = split_labelled_dataset(context, to_table_state(context, scored))
    score = score_model(context, model, features, labels)
    if call.name == "evaluate":
        return score
    attributes = {
        "predictions": context.create_table(record_prediction(context, model, features)),
        "label_ids": context.create_table(labels),
        "metrics": score,
    }
    return create_estimator(context, Entry("settings"), "", (), attributes)
