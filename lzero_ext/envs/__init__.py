"""Environment adapters, env managers and the `Simulator` protocol."""
