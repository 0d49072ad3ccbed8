# @package _global_
# Tuned to need few plant steps. "Knowledge" marks what it is told of the task. See docs/kimura_fast.md.
defaults:
  - _self_
  - /env: kimura

num_runs: 20
steps: 50_000
check_every: 2500
restart_at_bump: true  # knowledge: after a bump, training starts again from the hanging pole

agent:
  _target_: viatorch.agents.kimura_fast.FastKimuraAgent
  plant: ${plant}
  hold: 2
  learner:
    _target_: viatorch.learners.BoxActorCritic
    actions: ${plant.actions}
    goal_reward: 1  # knowledge
    end_reward: -1  # knowledge: a bump is as bad as hanging for ever
    gamma: 0.98
    sigma: 0.65
    critic_lr: 0.6
    actor_lr: 0.2
    retreat: 1.5
    reach: 0.6
    pull: 0.1
    averaging: 5
    replays: 32
    memory: 20_000
    features:
      _target_: viatorch.learners.BoxFeatures
      boxes: [1, 1, 7, 5]  # knowledge: only the pole's motion is nonlinear
      low: [-3, -3, -3.141592653589793, -10]  # knowledge: the plant's ranges, but 3 m/s for the cart in place of 10
      high: [3, 3, 3.141592653589793, 10]
      period: ${plant.period}
      constant: 0.6
      goal: [0, 0, 0, 0]  # knowledge
      mirror: [-1, -1, -1, -1]  # knowledge
      mirror_by: 2
