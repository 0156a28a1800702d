"""Four in a row, with stones that fall."""
