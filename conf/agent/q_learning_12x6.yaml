# @package _global_
defaults:
  - q_learning
  - _self_

agent:
  grid:
    boxes: [3, 3, 12, 6]
