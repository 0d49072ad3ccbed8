# @package _global_
# A Plant of your own: env=own env._target_=my_module.MyPlant +env.mass=2
defaults:
  - _self_
  - optional /any_plant@_global_: ${agent}  # in a user's --config-dir

env:
  _target_: ???

num_runs: 5
trials: null
steps: 100_000
check_every: 2500
restart_after: null
restart_at_bump: false
