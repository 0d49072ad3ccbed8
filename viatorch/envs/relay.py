"""The loop turned inside out, for a plant that its owner steps."""

from itertools import chain
from typing import Any

from numpy.random import Generator
from torch.autograd.graph import increment_version

from viatorch.agents import Agent
from viatorch.agents.controller import Engine
from viatorch.agents.loop import Loop
from viatorch.envs.gym_plant import GymPlant
from viatorch.jit import Compilable, rule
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


class Shortcut:
    """A compiled STEP, with the duties of any compiled call. It neither grows nor binds anew.

    To compare a network with its index would take most of a step's time, so it asks torch whether that was edited.
    """

    def __init__(self, loop: OpenLoop) -> None:
        """Make it just after a call of the loop's `tick`, which has bound that."""
        self.tick = loop.compiled("tick")
        parts = [part for part in loop.agent.modules() if isinstance(part, Compilable)]  # the rest is ours alone
        self.locks, self.fields = [part._lock for part in parts], [*map(vars, parts)]
        self.indexed = [t for part in parts if type(part)._refresh is not Compilable._refresh for t in part.buffers()]
        self.tables = [table.values() for part in parts for table in (part._parameters, part._buffers) if table]
        owned = {*map(id, chain(*self.tables))}
        self.written = [tensor for tensor in self.tick.written if id(tensor) in owned]
        self.bound, self.versions = self._fingerprint(), self._versions()

    def __call__(self, reward: float, terminated: bool, truncated: bool) -> int:
        """What `tick` returns, or STEP if the agent has been edited so that `tick` itself must do it."""
        for lock in self.locks:
            lock.acquire()
        try:
            if self._fingerprint() != self.bound or self._versions() != self.versions:
                return STEP
            increment_version(self.written)
            self.versions = self._versions()
            return self.tick.entry(self.tick.view, STEP, reward, terminated, truncated)
        finally:
            for lock in self.locks:
                lock.release()

    def _fingerprint(self) -> list[Any]:
        places = [tensor.data_ptr() for table in self.tables for tensor in table if tensor is not None]
        return places + [fields.get("_edit") for fields in self.fields]

    def _versions(self) -> list[int]:
        return [tensor._version for tensor in self.indexed]
