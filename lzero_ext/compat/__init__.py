"""LightZero's config keys, and the migrations of stored formats."""
