"""Handlers for library calls: one for each catalog kind, listed in `dispatch.CALL_HANDLERS`.

May import `analysis.transfer`, `analysis.state`, `analysis.domain` and the layers below `analysis`.
No module here inspects a syntax node.
"""
