# @package _global_
agent:
  interval: 4
  velocity_features: null
  critic:
    radius: ${radii:2000}
  actor:
    radius: ${radii:2000}
    low: ${plant.action_low}
    high: ${plant.action_high}
    noise: ${plant.action_range}
    initial: ${plant.action_centre}
