"""The abstract domain: row sets, partitions, taints and facts.

Imports no other package of leakguard.
"""
