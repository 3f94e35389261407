"""Assertions for a user's own tests, which `leakguard.testing` exports.

Imports `catalog`, `reporters` and the other packages of `runtime`. A failed assertion raises
`AssertionError`, and invalid input raises `ValueError`.
"""
