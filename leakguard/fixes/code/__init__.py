"""Indexes and edits one file's code.

May import `model`, `catalog`, `documents`, `parsing`, `fixes.errors` and libcst.
"""
