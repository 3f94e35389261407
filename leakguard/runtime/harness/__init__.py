"""The harness: resampling estimates of an estimator's score, `compare` and `reference`.

This package may import `runtime.base`, `runtime.data` and the static side of leakguard, but not
`runtime.audit` or `runtime.watch`.
"""
