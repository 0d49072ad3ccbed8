# @package _global_
# Kimura & Kobayashi 1999: boxes with local linear controllers
defaults:
  - _self_
  - /env: kimura
  - optional /tuned: kimura

num_runs: 20
steps: 7_200_000

agent:
  _target_: viatorch.agents.kimura.KimuraAgent
  plant: ${plant}
  timeout: 20
  grid:
    _target_: viatorch.BoxGrid
    boxes: ${boxes:300}
    low: ${plant.low}
    high: ${plant.high}
    period: ${plant.period}
    units: box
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
    scale: ${plant.action_range}
    offset: ${plant.action_centre}
    low: ${plant.action_low}
    high: ${plant.action_high}
