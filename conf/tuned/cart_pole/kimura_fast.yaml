# "Knowledge" marks what it is told of the task.
restart_at_bump: true  # knowledge: after a bump, training starts again from the hanging pole
agent:
  learner:
    goal_reward: 1  # knowledge
    end_reward: -1  # knowledge: a bump is as bad as hanging for ever
    features:
      boxes: [1, 1, 7, 5]  # knowledge: only the pole's motion is nonlinear
      low: [-3, -3, -3.141592653589793, -10]  # knowledge: the plant's ranges, but 3 m/s for the cart in place of 10
      high: [3, 3, 3.141592653589793, 10]
      goal: [0, 0, 0, 0]  # knowledge
      mirror: [-1, -1, -1, -1]  # knowledge
      mirror_by: 2
