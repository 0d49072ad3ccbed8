"""Plants: what an agent controls."""
