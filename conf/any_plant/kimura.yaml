# @package _global_
agent:
  timeout: 20
  grid:
    boxes: ${boxes:300}
    units: box
  controllers:
    scale: ${plant.action_range}
    offset: ${plant.action_centre}
