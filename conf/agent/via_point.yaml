# @package _global_
# Miyamoto et al. 2004, with every constant that it states. "Open" marks our reading of what it leaves out.
defaults:
  - _self_
  - /env: miyamoto

num_runs: 10
trials: 7000

agent:
  _target_: viatorch.agents.via_point.ViaPointAgent
  plant: ${plant}
  velocity_features: [1]
  critic_each_sample: false  # true is eq. 12: see via_point_eq12.yaml
  reward_scale: 1.0
  critic:
    _target_: viatorch.TDCritic
    in_features: ${plant.features}
    period: ${plant.period}
    radius: [0.5, 5.0, 0.3141592653589793, 1.5707963267948966]  # x, its rate, pi/10, pi/2
    a_min: 0.6
    e_max: 0.01
    gamma: 0.9
    trace_decay: 1.0
    lr: 0.3
    td_limit: 0.002
    p_min: -20  # open: the worst and the best reward, over 1 - gamma
    p_max: 10
    max_units: 100_000
    negligible: 1e-8
  actor:
    _target_: viatorch.ViaPointActor
    in_features: ${plant.features}
    dimensions: ${plant.actions}
    period: ${plant.period}
    radius: [0.5, 0.5, 0.3141592653589793, 1.5707963267948966]
    a_min: 0.6
    e_max: 0.01
    lr: 0.3
    max_velocity: 1.0
    min_duration: 0.05
    max_duration: 1.0
    initial_duration: 0.2  # open
    velocity_noise: 1.2  # open
    duration_noise: 0.2  # open
    max_units: 100_000
    negligible: 1e-8
  planner:
    _target_: viatorch.Planner
    dimensions: ${plant.actions}
    dt: ${plant.dt}
    drives: acceleration
