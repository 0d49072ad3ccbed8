# Miyamoto et al. 2004, section 3.1.
defaults:
  - optional /tuned/cart_pole@_global_: ${oc.select:tuned,${agent}}

_target_: viatorch.plants.MiyamotoCartPole
length: 0.35
viscosity: 0.01
bump_reward: -2
track: 2.4  # left open by the paper
later_length: null  # the pole gets this length...
change_after: null  # ...after this many trials
