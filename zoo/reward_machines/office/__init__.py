"""The default experiment on Office."""
