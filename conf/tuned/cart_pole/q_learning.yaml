agent:
  timeout: 100
  grid:
    boxes: [3, 3, 10, 5]
