# @package _global_
defaults:
  - q_learning
