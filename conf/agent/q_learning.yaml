# @package _global_
# The baseline of Kimura & Kobayashi 1999, section 4.2. The paper states only its grids.
defaults:
  - _self_
  - /env: kimura

num_runs: 20
steps: 7_200_000

agent:
  _target_: viatorch.agents.q_learning.QLearningAgent
  plant: ${plant}
  timeout: 100
  gamma: 0.98
  lr: 0.1
  epsilon: 0.02
  grid:
    _target_: viatorch.BoxGrid
    boxes: [3, 3, 10, 5]
    low: ${plant.low}
    high: ${plant.high}
    period: ${plant.period}
