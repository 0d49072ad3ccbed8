"""Learning smooth motor control: via-points, minimum jerk and growing Gaussian networks."""
