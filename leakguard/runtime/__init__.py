"""Everything that runs the user's code: the harness, `audit`, the watch and the assertions.

This package may import numpy, scipy, scikit-learn and the static side of leakguard, but not the CLI
or the pytest plugin. pandas, imbalanced-learn and matplotlib are optional.
"""
