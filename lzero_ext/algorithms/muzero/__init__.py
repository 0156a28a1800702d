"""The MuZero family. Read policy.py first, and then targets.py."""
