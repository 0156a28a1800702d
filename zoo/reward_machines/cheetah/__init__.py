"""The default experiment on Cheetah."""
