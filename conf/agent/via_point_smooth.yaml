# @package _global_
# Tuned for the least jerk: via-points are optimised on a model learned from the agent's own steps.
# "Knows" marks what it is told of the task. See docs/via_point_smooth.md.
defaults:
  - _self_
  - /env: miyamoto

num_runs: 10
trials: 16
check_every: 2

agent:
  _target_: viatorch.agents.model_based.ModelBasedAgent
  plant: ${plant}
  noise: 2.0
  longest_trial: 2000
  model:
    _target_: viatorch.learners.QuadraticModel
    features: ${plant.features}
    actions: ${plant.actions}
    period: ${plant.period}
    ridge: 1e-6
  chain:
    _target_: viatorch.learners.ViaPointChain
    features: ${plant.features}
    dimensions: ${plant.actions}
    period: ${plant.period}
    via_points: 4
    interval: 0.1
  optimizer:
    _target_: viatorch.learners.ChainOptimizer
    dt: ${plant.dt}
    goal: [0, 0, 0, 0]  # knows: upright, at rest, in the middle of the track
    deadline: 1.95  # knows: 10 s up, of 12, leaves 2 s for the swing
    tolerance: [null, null, 0.75, null]  # knows: "up" is within pi/4
    limit: [2.2, null, null, null]  # knows: the track ends at 2.4 m
    state_cost: 25
    catch_weight: 0.25
    penalty: 1e5
    optimize_timing: true
    guesses: 16
    spread: 3.0
    iterations: 50
