# @package _global_
# The files here replace what an agent knows of its paper's plant by what follows from any plant's ranges.
# The curve is the action itself, and durations count samples. Set p_min and p_max to your task's range of values.
agent:
  velocity_features: null
  critic:
    radius: ${radii:2000}
  actor:
    radius: ${radii:2000}
    max_velocity: ${times:${plant.action_range},${per_sample:0.25}}
    velocity_noise: ${agent.actor.max_velocity}
    min_duration: ${times:${plant.dt},2}
    max_duration: ${times:${plant.dt},30}
    initial_duration: ${times:${plant.dt},4}
    duration_noise: ${times:${plant.dt},4}
  planner:
    drives: position
    low: ${plant.action_low}
    high: ${plant.action_high}
