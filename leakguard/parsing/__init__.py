"""Documents as libcst syntax trees, with node positions mapped back to cells.

Imports `model`, `documents` and libcst.
"""

from leakguard.documents import UnreadableFileError, UnsupportedLanguageError
from leakguard.parsing.source import ParsedCell, SourceFile, parse_document, read_source

__all__ = [
    "ParsedCell",
    "SourceFile",
    "UnreadableFileError",
    "UnsupportedLanguageError",
    "parse_document",
    "read_source",
]
