# The goal is far off: long segments find it by chance, and a long horizon makes saving fuel worth the wait.
steps: 100_000

agent:
  interval: 10
  learner:
    gamma: 0.998
    noise_halves_after: 3000
