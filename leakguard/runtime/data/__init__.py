"""Container operations, row hashes, and tests for overlap, label proxies and near-duplicates.

Of leakguard, it imports only `runtime.base`. The runtime detectors and the assertions share it.
"""
