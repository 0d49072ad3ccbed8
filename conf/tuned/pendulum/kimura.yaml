agent:
  timeout: 2
  grid:
    boxes: [3, 3, 5]
  critic:
    gamma: 0.95
    lr: 0.3
  controllers:
    lr: 0.001
