"""The default experiment on Water."""
