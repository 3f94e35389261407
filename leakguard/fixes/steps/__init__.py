"""Recognises preprocessing steps and traces the uses of their results, without editing code.

May import `catalog`, `fixes.errors`, `fixes.code` and libcst.
"""
