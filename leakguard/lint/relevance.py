"""Finds the programs that can contain an evaluation. The others get only a syntax check."""

import re
from collections.abc import Iterable
from pathlib import Path

from leakguard.project import Settings
from leakguard.project.import_graph import ImportGraph, read_code
from leakguard.project.resolution import ML_LIBRARIES

_ARRAY_LIBRARIES = frozenset({"numpy", "pandas", "polars", "scipy"})
_MODEL_LIBRARIES = (ML_LIBRARIES - _ARRAY_LIBRARIES) | {
    "from datasets",
    "import datasets",
    "import hydra",
    "from hydra",
}
_MODEL_CALL_PATTERN = re.compile(
    r"\.[ \t]*+(?:(?:fit|predict)\w*+|partial_fit|score|decision_function)\s*+\("
)
_ARRAY_LIBRARY_PATTERN = re.compile(
    rf"(?:import|from)\b[\w \t,.]*\b(?:{'|'.join(_ARRAY_LIBRARIES)})\b|\.(?<=\b(?:np|pd)\.)"
)
# A program without a model library must load or generate its rows and use array operations.
_ARRAY_OPERATION_PATTERN = re.compile(
    r"\b(?:np|numpy|pd|pandas|pl|polars)\.(?:read_|scan_|load|genfromtxt|random)"
    r"|\b(?:read_csv|loadtxt|default_rng|DataFrame|linalg|polyfit|corrcoef|corr|dot|average)\b"
    r"|\barg(?:min|max|sort)\(|\.(?:nan)?(?:mean|median|std|var|sum|evaluate)\(| @ "
)


def find_relevant_programs(
    files: Iterable[Path], graph: ImportGraph, settings: Settings
) -> set[Path]:
    """Return the files that use arrays or models, and the importers of files that compute on them.

    Importing an array library alone does not make a file's importers relevant, so one optional
    `import numpy` in a framework does not cause all of its modules to be analysed.
    """
    configured_calls = (f"{table.get('module', '')} {table['names']}" for table in settings.calls)
    model_keywords = _MODEL_LIBRARIES | set(re.findall(r"\w+", " ".join(configured_calls)))
    array_files: set[Path] = set()

    def has_computation(file: Path, code: str) -> bool:
        if any(keyword in code for keyword in model_keywords) or _MODEL_CALL_PATTERN.search(code):
            return True
        if not _ARRAY_LIBRARY_PATTERN.search(code):
            return False
        array_files.add(file)
        return bool(_ARRAY_OPERATION_PATTERN.search(code))

    computing_files = graph.find_transitive_matches(files, has_computation)
    # A file can compute on arrays from an imported module without importing a library itself.
    array_importers = graph.compute_importer_closure(array_files) - computing_files - array_files
    computing_importers = [
        file for file in array_importers if _ARRAY_OPERATION_PATTERN.search(read_code(file))
    ]
    return computing_files | array_files | graph.compute_importer_closure(computing_importers)
