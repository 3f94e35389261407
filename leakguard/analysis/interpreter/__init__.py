"""The abstract interpreter, which derives facts from a program's modules without running them.

Imports `model`, `catalog`, `parsing`, `project`, libcst, and `domain`, `state`, `transfer` and
`library` from `analysis`.
"""
