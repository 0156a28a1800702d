"""The trainer and its parts: config, collector, learner, evaluator and checkpoints."""
