# @package _global_
# kimura on the paper's second grid, with its own rate (section 4.1)
defaults:
  - kimura
  - _self_

agent:
  grid:
    boxes: [3, 3, 6, 6]
  critic:
    lr: 0.3
