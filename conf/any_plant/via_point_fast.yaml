# @package _global_
# No knowledge of the task. With no reward range to say how near the best it is, the noise falls with time.
agent:
  interval: 4
  action_limit: null
  speed_limit: null
  velocity_features: null
  learner:
    reward_range: null
    gamma: 0.96
    critic_lr: 0.7
    actor_lr: 0.11
    retreat: 1.6
    lr_halves_after: 4000
    noise: 1.5
    noise_halves_after: 12_000
    reach: 0.85
    features:
      goal: null
      mirror: null
      mirror_by: 0
      unit_features: null
      radius: null
      scale: null
