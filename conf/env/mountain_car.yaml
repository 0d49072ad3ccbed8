# @package _global_
defaults:
  - gym
  - _self_

env:
  id: MountainCarContinuous-v0
