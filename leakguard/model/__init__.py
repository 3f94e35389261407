"""Findings, locations and rules. Imports only the standard library."""
