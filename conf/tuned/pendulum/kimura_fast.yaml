steps: 50_000

agent:
  learner:
    features:
      boxes: [3, 3, 5]
      goal: [1, 0, 0]  # knowledge: the state is (cos, sin, spin)
      mirror: [1, -1, -1]  # knowledge
      mirror_by: 1
