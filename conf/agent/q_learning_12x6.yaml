# @package _global_
# q_learning on the paper's second grid
defaults:
  - q_learning
  - _self_

agent:
  grid:
    boxes: [3, 3, 12, 6]
