"""Rule pages and library descriptions: data only."""
