"""The static analyser, which derives the findings of one program without running it.

Imports `model`, `catalog`, `parsing` and `project`. Its layers are `domain`, `state`, `transfer`,
`library`, `interpreter`, `checks` and `driver`; each imports only earlier ones.
"""
