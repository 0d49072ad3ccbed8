# @package _global_
# via_point with a critic that learns at each sample (eq. 12; the paper gives no constants)
defaults:
  - via_point
  - _self_

agent:
  critic_each_sample: true
  reward_scale: 0.1  # (1 - 0.99) / (1 - 0.9), so that p_min and p_max still hold
  critic:
    gamma: 0.99
