# @package _global_
defaults:
  - kimura
