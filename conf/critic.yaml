# Miyamoto's critic, for via_point and its baseline.
_target_: viatorch.TDCritic
in_features: ${plant.features}
period: ${plant.period}
radius: ${radii:2000}
a_min: 0.6
e_max: 0.01
gamma: 0.9
trace_decay: 1.0
lr: 0.3
td_limit: 0.002
p_min: -20  # open: the worst and the best reward, over 1 - gamma. Set both for your task.
p_max: 10
max_units: 100_000
negligible: 1e-8
