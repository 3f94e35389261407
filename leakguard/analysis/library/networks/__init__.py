"""Neural networks: tensors, modules, losses, loaders and the frameworks that train them."""
