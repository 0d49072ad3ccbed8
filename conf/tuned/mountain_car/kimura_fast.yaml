# A long horizon makes saving fuel worth the wait.
steps: 50_000

agent:
  hold: 10
  learner:
    gamma: 0.997
    features:
      boxes: [3, 2]
