"""Scripts and notebooks as cells of Python text.

Imports no other leakguard package, and does not import libcst.
"""

from leakguard.documents.document import (
    Diagnostic,
    Document,
    UnreadableFileError,
    UnsupportedLanguageError,
    is_notebook,
    read_bytes,
    read_document,
    to_absolute_path,
    to_display_path,
)
from leakguard.documents.line_cache import LineCache
from leakguard.documents.magics import CellText, MagicMask

__all__ = [
    "CellText",
    "Diagnostic",
    "Document",
    "LineCache",
    "MagicMask",
    "UnreadableFileError",
    "UnsupportedLanguageError",
    "is_notebook",
    "read_bytes",
    "read_document",
    "to_absolute_path",
    "to_display_path",
]
