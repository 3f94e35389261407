"""`leakguard data`: reads tables and directories, and reports the checks of `runtime.data`.

Needs the `data` extra. It imports neither the other runtime detectors nor the assertions.
"""
