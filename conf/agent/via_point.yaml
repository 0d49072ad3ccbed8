# @package _global_
# Miyamoto et al. 2004: via-points joined by minimum-jerk curves (the default)
defaults:
  - /critic@agent.critic
  - _self_
  - /env: miyamoto
  - optional /tuned: via_point

num_runs: 10
trials: 7000

agent:
  _target_: viatorch.agents.via_point.ViaPointAgent
  plant: ${plant}
  velocity_features: null
  critic_each_sample: false  # true is eq. 12: see via_point_eq12.yaml
  reward_scale: 1.0
  actor:
    _target_: viatorch.ViaPointActor
    in_features: ${plant.features}
    dimensions: ${plant.actions}
    period: ${plant.period}
    radius: ${radii:2000}
    a_min: 0.6
    e_max: 0.01
    lr: 0.3
    max_velocity: ${times:${plant.action_range},${per_sample:0.25}}
    min_duration: ${times:${plant.dt},2}
    max_duration: ${times:${plant.dt},30}
    initial_duration: ${times:${plant.dt},4}
    velocity_noise: ${agent.actor.max_velocity}
    duration_noise: ${times:${plant.dt},4}
    max_units: 100_000
    negligible: 1e-8
  planner:
    _target_: viatorch.Planner
    dimensions: ${plant.actions}
    dt: ${plant.dt}
    drives: position  # the curve is the action itself
    low: ${plant.action_low}
    high: ${plant.action_high}
