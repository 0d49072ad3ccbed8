# @package _global_
# Miyamoto's baseline (section 3.3), which decides every agent.interval samples
defaults:
  - /critic@agent.critic
  - _self_
  - /env: miyamoto
  - optional /tuned: fixed_interval

num_runs: 10
trials: 7000

agent:
  _target_: viatorch.agents.fixed_interval.FixedIntervalAgent
  plant: ${plant}
  interval: 4
  velocity_features: null
  reward_scale: 1.0
  actor:
    _target_: viatorch.PerturbedActor
    in_features: ${plant.features}
    out_features: ${plant.actions}
    period: ${plant.period}
    radius: ${radii:2000}
    a_min: 0.6
    e_max: 0.01
    lr: 0.3
    low: ${plant.action_low}
    high: ${plant.action_high}
    noise: ${plant.action_range}
    initial: ${plant.action_centre}
    max_units: 100_000
    negligible: 1e-8
