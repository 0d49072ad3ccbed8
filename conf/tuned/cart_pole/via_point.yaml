# With the recipe, every constant that the paper states. "Open" marks our reading of what it leaves out.
agent:
  velocity_features: [1]
  critic:
    radius: [0.5, 5.0, 0.3141592653589793, 1.5707963267948966]  # x, its rate, pi/10, pi/2
  actor:
    radius: [0.5, 0.5, 0.3141592653589793, 1.5707963267948966]
    max_velocity: 1.0
    min_duration: 0.05
    max_duration: 1.0
    initial_duration: 0.2  # open
    velocity_noise: 1.2  # open
    duration_noise: 0.2  # open
  planner:
    drives: acceleration
    low: null  # the paper's acceleration has no limit
    high: null
