"""A two-legged robot that learns to cross rough ground."""
