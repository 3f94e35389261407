"""Analyses a profiling run: which column is the label, and how the rows depend on each other.

Within `audit`, imports only `shadow`, `messages` and `results`. Uses scipy and scikit-learn.
"""
