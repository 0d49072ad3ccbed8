# The goal's reward of 100 makes large TD errors, which the controllers' rule does not scale down.
agent:
  timeout: 100
  grid:
    boxes: [3, 3]
  critic:
    gamma: 0.995
  controllers:
    sigma: 0.25
    lr: 0.0003
