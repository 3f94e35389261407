"""Finds the location in user code of a call that is intercepted inside a library."""

import linecache
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType

from leakguard.documents import to_display_path
from leakguard.model.findings import Location
from leakguard.runtime.base.user_code import is_user_file

# These modules fit and score internally, and report no score of the user's model.
_IGNORED_CALLER_MODULES = (
    "sklearn.datasets",
    "sklearn.inspection",
    "sklearn.utils.estimator_checks",
    "sklearn.utils.parallel",
    "imblearn.utils.estimator_checks",
    "leakguard.runtime",
)
_HARNESS_PACKAGE = "leakguard.runtime.harness"


@dataclass(frozen=True, slots=True)
class BytecodeSite:
    """A bytecode instruction. Its `location` is computed only if it is reported."""

    code: CodeType = field(compare=False)
    code_id: int  # Code objects compare by value, which is slow and ignores their file.
    offset: int

    @classmethod
    def from_frame(cls, frame: FrameType) -> BytecodeSite:
        return cls(frame.f_code, id(frame.f_code), frame.f_lasti)

    @property
    def span(self) -> tuple[int | None, int | None, int | None, int | None]:
        """The first line, the last line, and the start and end columns as byte offsets."""
        return next(islice(self.code.co_positions(), self.offset // 2, None))

    @property
    def location(self) -> Location:
        line, end_line, start, end = self.span
        filename = self.code.co_filename
        path = filename if filename.startswith("<") else to_display_path(Path(filename))
        if line is None or end_line is None or start is None or end is None:
            return Location(path, line or self.code.co_firstlineno)
        columns = _compute_column(filename, line, start), _compute_column(filename, end_line, end)
        return Location(path, line, columns[0], end_line, columns[1])


def _compute_column(path: str, line: int, offset: int) -> int:
    text = linecache.getline(path, line)
    return len(text.encode()[:offset].decode(errors="ignore")) + 1 if text else offset + 1


def find_calling_frame(frame: FrameType | None, *, is_harness_call: bool) -> FrameType | None:
    """Return the innermost frame of user code or of an ignored module, or None."""
    transparent_packages = (__package__, _HARNESS_PACKAGE) if is_harness_call else __package__
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_IGNORED_CALLER_MODULES) and not module.startswith(
            transparent_packages
        ):
            break
        frame = frame.f_back
    return frame


def iter_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
