"""The engine behind every estimate: it fits plans on folds and shares their common work.

`planning` converts an estimator to a `FitPlan` of `FitPlanStep`s, `shared_fitting` fits many plans
at once, `search` selects among them and `jobs` runs the outer folds. The engine may import
`runtime.base`, `runtime.data` and `catalog`, but no other module of `harness`.
"""
