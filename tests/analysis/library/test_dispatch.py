"""The table from catalog kind to call handler."""

from typing import get_args

from leakguard.analysis.library.dispatch import CALL_HANDLERS, TABLE_CALL_KINDS
from leakguard.catalog import EntryKind


def test_every_entry_kind_has_handler():
    assert set(CALL_HANDLERS) == set(get_args(EntryKind))


def test_table_call_kinds_are_entry_kinds():
    assert TABLE_CALL_KINDS - set(get_args(EntryKind)) == set()
