"""Runs a script once: in its own process, instrumented, and unable to change the user's files.

Within `audit`, imports `handlers`, `profiling`, `shadow`, `messages` and `results`. Uses libcst.
"""
