# @package _global_
# Any Gymnasium environment whose actions are a box: env=gym env.id=Pendulum-v1
defaults:
  - own
  - _self_

env:
  _target_: viatorch.envs.GymPlant
  id: ???
  kwargs: {}  # for gymnasium.make, as in +env.kwargs.g=9.81
  low: null  # a list replaces the observation space's bounds, except where it holds null
  high: null
  action_low: null
  action_high: null
  period: null  # of each observation that wraps
  max_episode_steps: null
  test_episodes: 20

check_share: 0.25
threads: 1  # an environment runs in Python, so more threads only wait for each other
