"""Our plants as Gymnasium environments."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from viatorch.envs.actions import read_action
from viatorch.plants import KimuraCartPole, MiyamotoCartPole, kimura, miyamoto
from viatorch.plants.cart_pole import CartPole


class CartPoleEnv(gym.Env):
    """The observation is (x, x_dot, theta, theta_dot) in SI units, and `info` holds `goal` and `bump`.

    The action goes to the plant as it is, even from outside the action space, and the observation is not rounded. So
    an agent's controller does here exactly what it does in training.

    Args:
        options: those of the plant.
    """

    plant_class: type[CartPole]

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode should be 'rgb_array', or 'human' in gymnasium.make, not {render_mode!r}")
        self.render_mode, self.plant = render_mode, self.plant_class(**options)
        spec = self.plant.spec
        high = np.array([period / 2 or np.inf for period in spec.period])
        self.observation_space = gym.spaces.Box(-high, high, dtype=np.float64)
        self.action_space = gym.spaces.Box(np.array(spec.action_low, "f"), np.array(spec.action_high, "f"))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.plant.reset(self.np_random)
        return self.plant.state.numpy().copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, terminated, truncated, goal, bump = self.plant.compiled("step").unchecked(read_action(action, 1))
        return self.plant.state.numpy().copy(), reward, terminated, truncated, {"goal": goal, "bump": bump}

    def render(self) -> Any:
        return self.plant.render(self.plant.state.numpy()) if self.render_mode else None

    def __getstate__(self) -> dict[str, Any]:
        """`multiprocessing` would share the plant's tensors between the copies, so it gets tensors of its own."""
        return self.__dict__ | {"plant": copy.deepcopy(self.plant)}


class MiyamotoSwingUp(CartPoleEnv):
    """The action is the cart's acceleration in m/s^2. The space is the usual range: the plant does not saturate."""

    plant_class = MiyamotoCartPole
    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / miyamoto.DT)}


class KimuraSwingUp(CartPoleEnv):
    """The action is the force on the cart in N. A bump costs reward, and the episode goes on."""

    plant_class = KimuraCartPole
    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / kimura.DT)}


for _env in MiyamotoSwingUp, KimuraSwingUp:
    gym.register(
        f"viatorch/{_env.__name__}-v0",
        f"{__name__}:{_env.__name__}",
        max_episode_steps=_env.plant_class().test_steps,  # type: ignore[call-arg]
    )
