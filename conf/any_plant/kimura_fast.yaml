# @package _global_
# The same rates, and no knowledge of the task.
agent:
  learner:
    goal_reward: 0
    end_reward: 0
    features:
      boxes: ${boxes:30}
      low: ${plant.low}
      high: ${plant.high}
      goal: null
      mirror: null
      mirror_by: 0
