"""Small control tasks."""
