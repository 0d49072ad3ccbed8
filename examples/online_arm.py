"""Learn inside your own loop: a two-joint arm brings its hand to a target. Put your robot in place of the physics."""

import numpy as np
from gymnasium.spaces import Box

import viatorch

DT, TARGET = 0.05, 1.0 + 1.0j  # seconds; the target in the plane, as a complex number
rng, misses = np.random.default_rng(0), []
joints, torques = Box(-3.0, 3.0, (4,)), Box(-4.0, 4.0, (2,))  # two angles and their speeds

with viatorch.online(joints, torques, "via_point_fast", folder="runs/arm") as learner:  # run it again to go on
    tick = 0
    while tick < 30_000:
        if tick % 60 == 0:
            angles, speeds = rng.uniform(-0.5, 0.5, 2), np.zeros(2)
            torque = learner.reset([*angles, *speeds])
        speeds += DT * (torque - 3 * speeds - np.sin(angles))
        angles += DT * speeds
        miss, tick = abs(np.exp(1j * angles.cumsum()).sum() - TARGET), tick + 1
        torque = learner.step([*angles, *speeds], -miss, False, tick % 60 == 0)
        if tick % 60 == 0:
            misses.append(miss)

print(f"The hand missed by {np.mean(misses[:10]):.2f} at first, and by {np.mean(misses[-10:]):.2f} at last.")
