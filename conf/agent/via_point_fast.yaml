# @package _global_
# Via-points, tuned to need few plant steps
defaults:
  - _self_
  - /env: miyamoto
  - optional /tuned: via_point_fast

num_runs: 10
trials: 200
check_every: 2

agent:
  _target_: viatorch.agents.via_point_fast.FastViaPointAgent
  plant: ${plant}
  interval: 4
  action_limit: null
  speed_limit: null
  velocity_features: null
  learner:
    _target_: viatorch.learners.LocalActorCritic
    actions: ${plant.actions}
    reward_range: null  # with none to say how near the best it is, the noise falls with time
    gamma: 0.96
    critic_lr: 0.7
    actor_lr: 0.11
    retreat: 1.6
    lr_halves_after: 4000
    noise: 1.5
    noise_halves_after: 12_000
    replays: 4
    memory: 5000
    reach: 0.85
    max_units: 400
    features:
      _target_: viatorch.learners.LocalFeatures
      low: ${plant.low}
      high: ${plant.high}
      period: ${plant.period}
      goal: null
      mirror: null
      mirror_by: 0
      unit_features: null
      radius: null
      scale: null
