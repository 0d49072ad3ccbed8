steps: 50_000

agent:
  interval: 3
  learner:
    reward_range: [-16.3, 0]  # knowledge
    retreat: 2.7
    noise_halves_after: null
    reach: 0.67
    features:
      mirror: [1, -1, -1]  # knowledge: the state is (cos, sin, spin)
      mirror_by: 1
      radius: [0.18, 0.18, 1.44]
