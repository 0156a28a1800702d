"""A car too weak to drive straight up its hill."""
