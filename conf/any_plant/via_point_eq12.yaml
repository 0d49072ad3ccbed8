# @package _global_
defaults:
  - via_point
