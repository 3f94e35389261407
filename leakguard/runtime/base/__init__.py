"""Errors, folds, intervals, seeds, workers, results, plots and estimator introspection.

The runtime detectors share this package. It may import the static side of leakguard, but no other
package of `runtime`.
"""
