# @package _global_
# This agent ignores rewards, so the task has to be stated. Each trial must start from the same state.
agent:
  chain:
    interval: ${times:${plant.dt},6}
  optimizer:
    goal: null  # required
    deadline: null  # required
    tolerance: null
    limit: null
    catch_weight: 1.0
