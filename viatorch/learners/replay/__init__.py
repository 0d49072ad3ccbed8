"""The tuned actor-critic: local linear models that learn from replayed decisions."""
