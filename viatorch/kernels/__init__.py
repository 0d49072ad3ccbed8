"""The tuned maths, compiled: Gaussians, quintics and splines."""
