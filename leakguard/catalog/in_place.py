"""The pandas methods that return their receiver, not None, when given `inplace=True`."""

RETURNS_SELF_IN_PLACE = frozenset("bfill clip ffill fillna interpolate mask replace where".split())
SERIES_RETURNS_SELF_IN_PLACE = frozenset({"rename"})
"""`Series.rename` returns the series if it sets the name, and None if it maps the index."""
