"""Shadow execution: each value that has rows gets a shadow value for the held-out rows.

The *real* rows are those that the script sees. A shadow value contains each held-out row twice: the
*original* row, and a *label-permuted* copy that has another row's label. Anything that differs
between the two depends on the label.

Within `audit`, imports only `messages` and `results`. Uses pandas only if the script has imported
it.
"""
