# @package _global_
# For any plant, with no settings: it finds its own timing, and needs the fewest plant steps.
defaults:
  - /env: miyamoto
  - _self_

num_runs: 3
trials: null
steps: 10_000
log_every: 1000
check_every: 1000

agent:
  _target_: viatorch.agents.via_point_auto.AutoAgent
  plant: ${plant}
  price: 0.003  # of a decision: more gives fewer via-points
  roughness: 0.014  # more gives smoother actions
  interval: null  # a number of samples fixes the timing
  updates: 1.0
  wander: 100
  width: 64
  capacity: 100_000
