"""The names by which neural network libraries expose modes, splits, sizes and hooks."""

SPLIT_WORDS = {
    "train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test",
}  # fmt: skip
"""PyG, DGL and OGB store disjoint splits in fields such as `train_mask` and `split["valid"]`."""

NETWORK_ONLY_METHODS = frozenset({"parameters", "named_parameters", "eval"})
"""Calling one of these without data shows that an unknown object is a network."""

ANY_VALIDATION_METRIC = "val_*"
"""The key in a Keras history that stands for every metric of the validation data."""

FORWARD_HOOKS = ("forward", "call", "__call__")
"""The method that defines a module in PyTorch, Keras and Flax."""

BACKWARD_METHODS = frozenset({"backward", "manual_backward", "gradient", "minimize"})

ACCUMULATOR_METHODS = frozenset({"update", "update_state", "add", "add_batch"})
"""These store a batch's score in a meter or a metric object."""

LAUNCHER_WRAPPING_METHODS = frozenset(
    "prepare prepare_model prepare_data_loader unwrap_model gather gather_for_metrics "
    "pad_across_processes reduce setup setup_module setup_dataloaders to_device all_gather".split()
)
"""These methods of `Accelerator` and `Fabric` return their arguments, wrapped or moved."""

TENSOR_LIBRARIES = frozenset(
    "builtins dgl einops jax keras math numpy scipy tensorflow torch torch_geometric "
    "torch_scatter torchvision".split()
)
"""An uncatalogued function from any other library is a metric if it gets predictions and labels."""


def is_loss_name(name: str) -> bool:
    return "loss" in name.lower()


def is_size_name(name: str) -> bool:
    """Return whether the attribute or method `name` of a tensor or graph gives only metadata."""
    return name.startswith("num_") or name in (
        "batch_size", "device", "dim", "dtype", "metadata", "ndim", "nelement", "numel",
    )  # fmt: skip
