# @package _global_
# Kimura's baseline (section 4.2), of which the paper states only the grids
defaults:
  - _self_
  - /env: kimura
  - optional /tuned: q_learning

num_runs: 20
steps: 7_200_000

agent:
  _target_: viatorch.agents.q_learning.QLearningAgent
  plant: ${plant}
  timeout: 20
  gamma: 0.98
  lr: 0.1
  epsilon: 0.02
  grid:
    _target_: viatorch.BoxGrid
    boxes: ${boxes:600}
    low: ${plant.low}
    high: ${plant.high}
    period: ${plant.period}
