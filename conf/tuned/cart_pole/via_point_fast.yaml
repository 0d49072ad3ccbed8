# "Knowledge" marks what it is told of the task.
agent:
  interval: 6
  action_limit: 10  # knowledge
  speed_limit: 2.5  # knowledge
  velocity_features: [1]
  learner:
    reward_range: [-1, 1]  # knowledge
    gamma: 0.967
    critic_lr: 0.6
    actor_lr: 0.17
    retreat: 2.7
    lr_halves_after: 1500
    noise: 1.4
    noise_halves_after: null
    reach: 0.67
    features:
      goal: [0, 0, 0, 0]  # knowledge
      mirror: [-1, -1, -1, -1]  # knowledge
      mirror_by: 2
      unit_features: [2, 3]  # knowledge: only the pole's motion is nonlinear
      radius: [0.28, 1.3]
      scale: [4.5, 6, 1, 4.5]
