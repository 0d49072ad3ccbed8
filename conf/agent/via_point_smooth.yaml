# @package _global_
# Via-points of least jerk, optimised on a learned model. Each trial must start alike.
defaults:
  - _self_
  - /env: miyamoto
  - optional /tuned: via_point_smooth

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
    interval: ${times:${plant.dt},6}
  optimizer:
    _target_: viatorch.learners.ChainOptimizer
    dt: ${plant.dt}
    goal: null  # required, since this agent ignores rewards
    deadline: null  # required
    tolerance: null
    limit: null
    state_cost: 25
    catch_weight: 1.0
    penalty: 1e5
    optimize_timing: true
    guesses: 16
    spread: 3.0
    iterations: 50
