"""The language server, which `leakguard server` starts. It needs the `server` extra.

`buffers` copies the editor's documents, `checking` lints them, `diagnostics` and `actions` convert
the report to protocol objects, and `handlers` schedules this work on one background thread.
"""
