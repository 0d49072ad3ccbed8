# @package _global_
# Kimura's boxes, tuned to need few plant steps
defaults:
  - _self_
  - /env: kimura
  - optional /tuned: kimura_fast

num_runs: 20
steps: 50_000
check_every: 2500

agent:
  _target_: viatorch.agents.kimura_fast.FastKimuraAgent
  plant: ${plant}
  hold: 2
  learner:
    _target_: viatorch.learners.BoxActorCritic
    actions: ${plant.actions}
    goal_reward: 0
    end_reward: 0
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
      boxes: ${boxes:30}
      low: ${plant.low}
      high: ${plant.high}
      period: ${plant.period}
      constant: 0.6
      goal: null
      mirror: null
      mirror_by: 0
