agent:
  interval: 10  # samples; the paper tries 1, 5, 10 and 15
  velocity_features: [1]
  critic:
    radius: [0.5, 5.0, 0.3141592653589793, 1.5707963267948966]
  actor:
    radius: [0.5, 0.5, 0.3141592653589793, 1.5707963267948966]
    low: -3.0  # open: the desired velocity, in m/s
    high: 3.0
    noise: 2.0  # open
    initial: 0.0
