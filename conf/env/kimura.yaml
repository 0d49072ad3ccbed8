# Kimura & Kobayashi 1999, section 4.
defaults:
  - optional /tuned/cart_pole@_global_: ${oc.select:tuned,${agent}}

_target_: viatorch.plants.KimuraCartPole
cart_mass: 1.0
pole_mass: 0.1
half_length: 0.5
cart_friction: 0.05  # the two frictions are as in the equations; the prose swaps them
pole_friction: 0.01
max_force: 10
track: 3.0
rebound: 0.2
