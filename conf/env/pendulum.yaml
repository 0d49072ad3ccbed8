# @package _global_
defaults:
  - gym
  - _self_
  - optional /tuned/pendulum@_global_: ${oc.select:tuned,${agent}}

env:
  id: Pendulum-v1
