"""A chain of via-points, optimised on a learned model."""
