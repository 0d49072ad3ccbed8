# @package _global_
defaults:
  - gym
  - _self_
  - optional /tuned/mountain_car@_global_: ${oc.select:tuned,${agent}}

env:
  id: MountainCarContinuous-v0
