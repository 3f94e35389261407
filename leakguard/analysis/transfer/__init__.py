"""Transfer functions: the abstract effect of each operation on tables, rows and scores.

May import `analysis.state`, `analysis.domain` and the layers below `analysis`.
"""
