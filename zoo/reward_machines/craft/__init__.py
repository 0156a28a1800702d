"""The default experiment on Craft."""
