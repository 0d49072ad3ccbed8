"""The controller that drives a plant with a trained agent."""

import copy
from typing import Any, Literal

import numpy as np
import torch

from viatorch.checks import checked
from viatorch.plants.observations import reader

Engine = Literal["compiled", "eager"]


class Controller:
    """Call `reset()` at the start of each episode, and then `action = control(state)` once a plant sample."""

    @checked
    @torch.inference_mode(False)
    def __init__(self, agent: Any, engine: Engine = "compiled") -> None:
        self.__setstate__((copy.deepcopy(agent).cpu(), engine if agent.compiles else "eager"))
        self.reset()
        self(np.clip(0.0, agent.plant.low, agent.plant.high))  # compile now, not inside the caller's loop
        self.reset()

    def __getstate__(self) -> tuple[Any, Engine]:
        """A copy has an agent of its own, even through `multiprocessing`, and binds its own code to that."""
        return copy.deepcopy(self._agent), self._engine

    def __setstate__(self, state: tuple[Any, Engine]) -> None:
        self._agent, self._engine = agent, engine = state
        plant = agent.plant
        self._state, self._dtype = np.zeros(plant.features), np.dtype(plant.action_dtype)
        self._action = agent.action.numpy().reshape(-1 if plant.action_shape is None else plant.action_shape)
        self._read = reader(plant.observation, plant.features)
        self._input = self._state if engine == "compiled" else torch.from_numpy(self._state)
        self._reset, self._respond = (
            agent.compiled(name).frozen() if engine == "compiled" else getattr(agent, name)
            for name in ("reset", "respond")
        )

    def reset(self) -> None:
        self._reset()

    def __call__(self, state: Any) -> np.ndarray:
        self._state[:] = self._read(state)
        self._respond(self._input)
        return self._action.astype(self._dtype)
