"""A via-point learner that is told nothing of its plant."""

import copy
import math
from typing import Annotated

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor, nn

from viatorch.agents.agent import Agent
from viatorch.agents.controller import Controller, Engine
from viatorch.checks import Count, NonNegative, Positive, checked
from viatorch.jit import Scalar
from viatorch.learners.auto.learner import SegmentLearner
from viatorch.learners.auto.memory import WindowMemory
from viatorch.learners.auto.scales import find_pace, is_noisy
from viatorch.learners.auto.search import Interval, ViaPointSearch
from viatorch.motion.planner import ACCELERATION, Planner
from viatorch.plants import Outcome, PlantSpec

UPKEEP_EVERY = 50  # samples
UPDATES = 3.2  # a sample, at first and at a pace of 1
MOOD = 25  # paces for which one level of daring lasts
CURIOSITY = 0.03  # at full daring: the value of a doubt of 1
NOISE, LEAST_NOISE = 0.55, 0.31  # at full daring: on a via-point, as a share of the policy's own change, and besides
KNOCK, STALE = 1.5, 100  # at full daring, the noise that makes a fresh start in an episode older than so many paces
BELIEF = 0.65  # with noisy sensors, the state is this share the model's prediction, and the rest as seen
SOBER_BELIEF = 0.45  # when nothing is learned: the model needs clean examples, but control suffers more from lag
LARGEST = 1e18  # of an observation or a reward, whose square must be a float32


class AutoAgent(Agent):
    """Learns a model, a critic and an actor of whole segments, and searches for its via-points and their times.

    It starts with random via-points, from which it measures the plant's pace. All its times are multiples of that.

    Args:
        price: of one decision a pace, as a share of what the mean reward has gained over its worst.
        roughness: what it gives to divide the action's mean squared change by e, as such a share.
        interval: fixes the samples between via-points, and the pace with them.
        updates: scales how much it learns from each sample, and so its CPU time.
        wander: the paces of random via-points; at least three times as many samples.
        width: of the networks.
        capacity: of the memory, in samples.
    """

    compiles = False
    experience = ("memory", "learner.model.net.adam", "learner.critic.net.adam", "learner.actor.net.adam")

    @checked
    def __init__(
        self,
        plant: PlantSpec,
        *,
        price: NonNegative = 0.003,
        roughness: NonNegative = 0.014,
        interval: Interval = None,
        updates: Annotated[Positive, Field(le=100)] = 1.0,
        wander: Annotated[Count, Field(ge=10)] = 100,
        width: Annotated[Count, Field(multiple_of=32, le=1024)] = 64,
        capacity: Annotated[Count, Field(ge=100, le=10**7)] = 100_000,
    ) -> None:
        super().__init__(plant)
        self.learner = SegmentLearner(plant.period, plant.actions, roughness=roughness, width=width)
        self.search = ViaPointSearch(plant.actions, price=price, interval=interval)
        self.memory = WindowMemory(self.learner.scales.features, plant.actions, capacity)
        self.planner = Planner(plant.actions, 1.0, drives="acceleration")  # that is a straight line, from -1 to 1
        self.updates, self.wander, self.searches = updates, wander, True
        low, high = np.array([plant.action_low, plant.action_high])
        self.middle, self.radius = (high + low) / 2, (high - low) / 2
        self.start = nn.Buffer(torch.zeros_like(self.memory.starts[0]))  # the state before the sample under way
        self.age, self.seed = Scalar(0), Scalar(0, below=2**62)  # samples into the episode; for the next upkeep
        self.daring, self.noise = Scalar(1.0), Scalar(0.0)  # from 0 to 1; the size of the last noise
        self.started, self.filters = Scalar(False), Scalar(False)  # whether it has seen anything; and noisy sensors
        self.learned, self.measured, self.due = Scalar(0), Scalar(0), Scalar(3 * wander)  # counts of samples

    def reset(self) -> None:
        self.planner.compiled("reset")()
        self.search.reset()
        self.age = 0

    def observe(self, state: Tensor) -> None:
        pass

    def act(self, state: Tensor, rng: Generator | None) -> bool:
        planner = self.planner
        self.start.numpy()[:] = self._joined(state, SOBER_BELIEF if rng is None else BELIEF)
        if due := planner.compiled("arrived")():
            via_point, samples = self._decide() if rng is None else self._explore(rng)
            planner.compiled("begin")(float(samples))
            for i, via in enumerate(via_point.tolist()):
                planner.compiled("head_for")(i, via, 0.0, 0.0)
        planner.compiled("advance")(self.action)
        reached = self.middle + self.radius * planner.motion.numpy()[ACCELERATION]
        self.action.numpy()[:] = reached.clip(self.plant.action_low, self.plant.action_high)
        self.age += 1
        return due

    def respond(self, state: Tensor) -> None:
        self.act(state, None)

    def learn(self, state: Tensor, outcome: Outcome, over: bool) -> None:
        end = self._joined(state, BELIEF)
        if not abs(outcome.reward) < LARGEST:
            raise ValueError(f"reward is not finite, or is beyond {LARGEST:g}")
        self.memory.add(self.start.numpy(), end, outcome.reward, first=self.age == 1, terminal=outcome.terminated)

    def _joined(self, state: Tensor, belief: float) -> np.ndarray:
        """The observation with the action that led to it, as the memory holds them.

        Noisy sensors are filtered. Otherwise each action would tell of the noise that prompted it, and the model would
        mistake that for the action's effect.
        """
        seen = np.asarray(state, float)
        if seen.shape != (self.plant.features,):
            raise ValueError(f"state should have shape ({self.plant.features},), not {seen.shape}")
        if not abs(seen).max() < LARGEST:
            raise ValueError(f"state is not finite, or is beyond {LARGEST:g}")
        scales = self.learner.scales
        if not self.started:
            scales.origin.numpy()[:], self.started = seen, True
        joined = scales.join(seen, self.planner.motion.numpy()[ACCELERATION]).astype("f4")
        if self.filters and self.age:
            before, action = scales.standard(self.start.numpy())[None], joined[None, scales.features :]
            expected = self.learner.model(before, action, np.ones((1, 1), "f4")).state[0]
            joined += belief * (expected - scales.standard(joined)) * scales.spread.numpy()
        return joined

    def _decide(self, curiosity: float = 0.0, draw: int = 0) -> tuple[np.ndarray, int]:
        scales = self.learner.scales
        if not self.learned:
            return np.zeros(self.plant.actions), 1
        state = scales.standard(self.start.numpy())
        if not self.searches:
            return self.learner.actor(state[None])[0], scales.pace
        return self.search(self.learner, state, self.age + draw, curiosity)

    def _explore(self, rng: Generator) -> tuple[np.ndarray, int]:
        """Daring comes and goes, so that the memory holds both new things and the policy at its best."""
        learner, pace, self.seed = self.learner, self.learner.scales.pace, int(rng.integers(2**62))
        noise = rng.standard_normal(self.plant.actions)
        if not self.learned:
            return noise.clip(-1, 1), int(rng.integers(1, 17))
        via_point, samples = self._decide(CURIOSITY * self.daring, self.seed)
        change = np.square(via_point - self.start.numpy()[-len(noise) :]).mean() * (pace / samples) ** 2
        sober = (1 - self.daring) ** 12  # otherwise the change is mostly the undoing of noise
        learner.change += sober * samples / (2 * MOOD * pace) * (float(change) - learner.change)
        self.noise = self.daring * math.hypot(NOISE * math.sqrt(learner.change), LEAST_NOISE)
        if self.age > STALE * pace:
            self.noise, learner.lasts = self.noise + KNOCK * self.daring**4, True
        if rng.random() < samples / (MOOD * pace):
            self.daring = rng.random() ** 2
        return (via_point + self.noise * noise).clip(-1, 1), samples

    def needs_upkeep(self) -> bool:
        return self.memory.count >= self.due

    def upkeep(self) -> None:
        """Make the updates that the samples since the last upkeep have earned."""
        count, learner, rng = self.memory.count, self.learner, np.random.default_rng(self.seed)
        self.due = max(count + UPKEEP_EVERY, 3 * self.wander)
        if not self.learned:
            if count < 3 * self.wander:
                return
            pace = self.search.interval or find_pace(self.memory)
            if count < self.wander * pace:
                return
            learner.scales.pace, self.filters = pace, is_noisy(self.memory)
            for part in learner.model, learner.critic, learner.actor:
                part.net.reset_parameters(rng)
        if count >= min(1.03 * self.measured, self.measured + 2500):
            learner.scales.update(self.memory)
            self.measured = count
        rate = self.updates * UPDATES / (1 + self.memory.size / 2000) ** 0.4 / learner.scales.pace**0.25
        updates = math.ceil((count - self.learned) * rate)
        for done in range(0, updates, 100):
            some = min(100, updates - done)
            self.note(learner.learn(self.memory, some, rng) / max(some, 1), self.noise, some)
        self.learned = count

    def upkeep_ahead(self, samples: int) -> None:
        self.upkeep()
        self.due = max(self.due, self.memory.count + samples + 1)

    def warm_up(self) -> None:
        net = copy.deepcopy(self.learner.actor.net)
        done = net.run(np.zeros((1, net.inputs)), to_descend=True)
        net.descend(done, done.out, 0.0)
        copy.deepcopy(self.search)(self.learner, self.start.numpy())

    def controller(self, engine: Engine = "compiled", *, search: bool = True) -> Controller:
        """A noise-free controller, on a copy of the agent. Without `search` it is the actor alone, once a pace."""
        self._require_learned()
        twin = copy.copy(self)
        twin.__dict__.update(searches=search, _modules={k: m for k, m in self._modules.items() if k != "memory"})
        return Controller(twin, engine)

    def policy(self) -> "Policy":
        """A copy of the actor that works in the plant's own units, for your own torch code or for ONNX."""
        self._require_learned()
        return Policy(self).eval()

    def _require_learned(self) -> None:
        if not self.learned:
            raise ValueError(
                f"there is no policy yet: learning starts after {self.wander} paces of random via-points, and at least "
                f"{3 * self.wander} samples. Train for longer, or lower agent.wander"
            )


class Policy(nn.Module):
    """From a flat observation and the action now, the via-point to reach in a straight line over `samples` samples.

    Shape:
        observation (..., features), action (..., actions) -> (..., actions), all float32
    """

    def __init__(self, agent: AutoAgent) -> None:
        super().__init__()
        self.actor, self.samples = copy.deepcopy(agent.learner.actor), agent.learner.scales.pace
        self.sizes = agent.plant.features, agent.plant.actions
        self.middle, self.radius = (nn.Buffer(agent.start.new_tensor(x)) for x in (agent.middle, agent.radius))

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        for name, given, size in zip(("observation", "action"), (observation, action), self.sizes, strict=True):
            if not isinstance(given, Tensor) or given.shape[-1:] != (size,):
                raise ValueError(f"{name} should be a tensor of shape (..., {size})")
        state = self.actor.scales(observation, (action - self.middle) / self.radius)
        return self.middle + self.radius * self.actor(state)
