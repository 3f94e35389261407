"""The IPython extension, which `%load_ext leakguard` loads. Only this package imports IPython."""

from leakguard.jupyter.extension import load_extension, unload_extension

__all__ = ["load_extension", "unload_extension"]
