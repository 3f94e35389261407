"""The interpreter's state: abstract values, the heap and the context.

Imports `analysis.domain` and `catalog`, and for annotations only, `parsing`, `project` and libcst.
"""
