# @package _global_
# Kimura & Kobayashi 1999, with every constant that it states.
defaults:
  - _self_
  - /env: kimura

num_runs: 20
steps: 7_200_000

agent:
  _target_: viatorch.agents.kimura.KimuraAgent
  plant: ${plant}
  timeout: 100
  grid:
    _target_: viatorch.BoxGrid
    boxes: [3, 3, 5, 5]
    low: ${plant.low}
    high: ${plant.high}
    period: ${plant.period}
    units: normalised  # of the local coordinates; also box or si
  critic:
    _target_: viatorch.BoxCritic
    grid: ${agent.grid}
    gamma: 0.98
    lr: 0.1
    initial_value: 0.0
  controllers:
    _target_: viatorch.LocalLinearGaussian
    grid: ${agent.grid}
    out_features: ${plant.actions}
    sigma: 0.5
    lr: 0.01
    scale: 20
    offset: 0
    low: ${plant.action_low}
    high: ${plant.action_high}
