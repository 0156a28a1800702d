"""Observation and action spaces as plain data, which a checkpoint stores, and the checks of arrays against them."""
