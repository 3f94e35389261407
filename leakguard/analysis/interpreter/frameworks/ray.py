"""Ray Train and Ray Tune: `fit` calls the training function with its config and data sets."""

from leakguard.analysis.interpreter.frameworks.base import (
    Arguments,
    Handlers,
    Keywords,
    add_methods,
    get_argument,
    get_text,
    handle_identity,
)
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import collect_scores
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    Constant,
    DictValue,
    PartialFunction,
    Statistic,
    UnknownValue,
)
from leakguard.analysis.transfer.scoring import record_model_selection, record_score_reports

_JOB = "ray.train.Job"
_TRAINERS = (
    "torch.TorchTrainer",
    "tensorflow.TensorflowTrainer",
    "xgboost.XGBoostTrainer",
    "lightgbm.LightGBMTrainer",
    "data_parallel_trainer.DataParallelTrainer",
)


def _create_job(context: Context, **arguments: AbstractValue) -> UnknownValue:
    job = add_methods(context.create_unknown(), _JOB, "fit")
    job.members |= arguments
    return job


def _handle_trainer(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    return _create_job(
        context,
        function=get_argument(args, kwargs, 0, "train_loop_per_worker"),
        config=kwargs.get("train_loop_config") or context.create_unknown(),
        datasets=kwargs.get("datasets") or context.create_unknown(),
    )


def _handle_tuner(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    return _create_job(
        context,
        function=get_argument(args, kwargs, 0, "trainable", "run_or_experiment"),
        config=context.create_unknown(),
        metric=kwargs.get("tune_config") or kwargs.get("metric") or NONE,
    )


def _handle_fit(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    job = dict(args[0].members) if args and isinstance(args[0], UnknownValue) else {}
    context.frameworks.training_jobs.append(job)
    with context.enter_loop():
        returned = context.call_value(job.get("function", NONE), [job.get("config", NONE)])
    context.frameworks.training_jobs.pop()
    metrics = job.get("metrics", returned)
    name = get_text(job.get("metric"))
    if isinstance(metrics, DictValue) and (
        scores := collect_scores(metrics.entries.get(name, NONE))
    ):
        record_score_reports(context, Statistic(record_model_selection(context, scores), scores))
    result = context.create_unknown()
    result.members["metrics"] = metrics
    return result


def _handle_tune_run(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    return _handle_fit(context, [_handle_tuner(context, args, kwargs)], {})


def _handle_report(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    metrics = args[0] if args else kwargs.get("metrics") or context.create_dict(kwargs)
    record_score_reports(context, metrics)
    for job in context.frameworks.training_jobs[-1:]:
        job["metrics"] = metrics
    return NONE


def _handle_dataset_shard(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    jobs = context.frameworks.training_jobs
    datasets = jobs[-1].get("datasets") if jobs else None
    name = get_argument(args, kwargs, 0, "dataset_name")
    key = Constant("train") if name == NONE else name
    return context.get_item(datasets, key) if datasets else context.create_unknown()


def _handle_with_parameters(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    return PartialFunction(get_argument(args, kwargs, 0, "trainable"), (), dict(kwargs))


HANDLERS: Handlers = {
    **{f"ray.train.{name}": _handle_trainer for name in _TRAINERS},
    f"{_JOB}.fit": _handle_fit,
    "ray.tune.Tuner": _handle_tuner,
    "ray.tune.run": _handle_tune_run,
    "ray.tune.TuneConfig": lambda context, args, kwargs: kwargs.get("metric", NONE),
    "ray.tune.with_parameters": _handle_with_parameters,
    **{f"ray.{module}.report": _handle_report for module in ("train", "tune", "air.session")},
    **{
        f"ray.{module}.get_dataset_shard": _handle_dataset_shard
        for module in ("train", "air.session")
    },
    **dict.fromkeys(
        (
            "ray.train.torch.prepare_model",
            "ray.train.torch.prepare_data_loader",
            "ray.train.lightning.prepare_trainer",
            "ray.tune.with_resources",
            "ray.data.from_pandas",
            "ray.get",
            "ray.put",
        ),
        handle_identity,
    ),
}
