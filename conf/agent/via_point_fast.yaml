# @package _global_
# Tuned to need few plant steps. "Knowledge" marks what it is told of the task. See docs/via_point_fast.md.
defaults:
  - _self_
  - /env: miyamoto

num_runs: 10
trials: 200
check_every: 2

agent:
  _target_: viatorch.agents.via_point_fast.FastViaPointAgent
  plant: ${plant}
  interval: 6
  action_limit: 10  # knowledge
  speed_limit: 2.5  # knowledge
  velocity_features: [1]
  learner:
    _target_: viatorch.learners.LocalActorCritic
    actions: ${plant.actions}
    reward_range: [-1, 1]  # knowledge
    gamma: 0.967
    critic_lr: 0.6
    actor_lr: 0.17
    retreat: 2.7
    lr_halves_after: 1500
    noise: 1.4
    noise_halves_after: null
    replays: 4
    memory: 5000
    reach: 0.67
    max_units: 400
    features:
      _target_: viatorch.learners.LocalFeatures
      low: ${plant.low}
      high: ${plant.high}
      period: ${plant.period}
      goal: [0, 0, 0, 0]  # knowledge
      mirror: [-1, -1, -1, -1]  # knowledge
      mirror_by: 2
      unit_features: [2, 3]  # knowledge: only the pole's motion is nonlinear
      radius: [0.28, 1.3]
      scale: [4.5, 6, 1, 4.5]
