"""A user's table, seen through its design."""
