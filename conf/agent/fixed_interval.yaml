# @package _global_
# The conventional actor-critic of Miyamoto et al. 2004, section 3.3, with the via-point learner's constants.
defaults:
  - _self_
  - /env: miyamoto

num_runs: 10
trials: 7000

agent:
  _target_: viatorch.agents.fixed_interval.FixedIntervalAgent
  plant: ${plant}
  interval: 10  # samples; the paper tries 1, 5, 10 and 15
  velocity_features: [1]
  reward_scale: 1.0
  critic:
    _target_: viatorch.TDCritic
    in_features: ${plant.features}
    period: ${plant.period}
    radius: [0.5, 5.0, 0.3141592653589793, 1.5707963267948966]
    a_min: 0.6
    e_max: 0.01
    gamma: 0.9
    trace_decay: 1.0
    lr: 0.3
    td_limit: 0.002
    p_min: -20
    p_max: 10
    max_units: 100_000
    negligible: 1e-8
  actor:
    _target_: viatorch.PerturbedActor
    in_features: ${plant.features}
    out_features: ${plant.actions}
    period: ${plant.period}
    radius: [0.5, 0.5, 0.3141592653589793, 1.5707963267948966]
    a_min: 0.6
    e_max: 0.01
    lr: 0.3
    low: -3.0  # open: the desired velocity, in m/s
    high: 3.0
    noise: 2.0  # open
    initial: 0.0
    max_units: 100_000
    negligible: 1e-8
