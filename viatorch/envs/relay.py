"""The loop turned inside out, for a plant that its owner steps."""

from typing import Any

from numpy.random import Generator

from viatorch.agents import Agent
from viatorch.agents.controller import Engine
from viatorch.agents.loop import Loop
from viatorch.envs.gym_plant import GymPlant
from viatorch.jit import rule
from viatorch.jit.generator import addresses_of, generator_at
from viatorch.plants import Outcome

DONE, RESET, STEP, ACT = range(4)


class Relay(GymPlant):
    """Only an environment's spaces. The owner fills `state`, and reads `command`."""

    @rule
    def reset(self, rng: Generator) -> None:
        rng.random()  # the seed that `train` would hand to the environment, so that both go on with the same noise

    def settings(self) -> dict[str, Any]:
        return {"object": "online"}


class OpenLoop(Loop):
    """`train_until`, one sample a call."""

    plant: Relay

    def __init__(self, agent: Agent, plant: Relay, engine: Engine, rng: Generator) -> None:
        super().__init__(agent, plant, engine)
        self.rng, self.generator = rng, addresses_of(rng)

    @rule
    def tick(self, event: int, reward: float, terminated: bool, truncated: bool) -> int:
        """Take in a RESET or a STEP, and then ACT. Returns DONE, or what is left to do after the agent's upkeep."""
        rng = generator_at(self.generator)
        if event == DONE or self.agent.needs_upkeep():
            return event
        if event == RESET:
            self._begin(rng)
        elif event == STEP:
            self._learn(Outcome(reward, terminated, truncated))
            if self.age == 0:
                return DONE
            if self.agent.needs_upkeep():
                return ACT
        self.decisions += self._act(rng)
        self.plant.command.copy_(self.agent.action).clamp_(self.plant.lowest, self.plant.highest)
        return DONE
