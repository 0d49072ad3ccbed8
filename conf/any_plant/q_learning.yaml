# @package _global_
agent:
  timeout: 20
  grid:
    boxes: ${boxes:600}
