# With the recipe, every constant that the paper states.
agent:
  timeout: 100
  grid:
    boxes: [3, 3, 5, 5]
    units: normalised  # of the local coordinates; also box or si
  controllers:
    scale: 20
    offset: 0
