"""Sets of workloads. Each module's `build_workloads()` maps names to `(search, X, y)`."""

SET_NAMES = ("pipelines", "estimators", "untuned")
