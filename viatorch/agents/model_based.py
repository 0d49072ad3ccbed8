"""An agent that learns a model of the plant, and optimises its via-points on that."""

import copy
from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import Field
from torch import Tensor, nn

from viatorch.agents.agent import Agent
from viatorch.checks import Count, NonNegative, checked
from viatorch.jit import Scalar, clip, rule, unpack
from viatorch.kernels import quintic
from viatorch.learners import ChainOptimizer, QuadraticModel, ViaPointChain
from viatorch.motion.planner import ACCELERATION, VELOCITY, Planner
from viatorch.plants import Outcome, PlantSpec

SAME_START = 0.02  # of each feature's range


class ModelBasedAgent(Agent):
    """Follows a chain of via-points. The model learns from each trial, and trials 1, 2, 4, 8... end with a new chain.

    It ignores rewards: the optimiser holds the task. Each trial must start from the same state.

    Args:
        noise: in training, the standard deviation of a ramp added to the acceleration on the way to each via-point.
        longest_trial: the most samples that a training trial may have.
    """

    @checked
    def __init__(
        self,
        plant: PlantSpec,
        model: QuadraticModel,
        chain: ViaPointChain,
        optimizer: ChainOptimizer,
        *,
        noise: NonNegative,
        longest_trial: Annotated[Count, Field(le=10**6)] = 2000,
    ) -> None:
        super().__init__(plant)
        plant.require_ranges()
        features, actions = plant.features, plant.actions
        self.require_sizes(goal=(len(optimizer.goal), features))
        self.require_sizes(model=(model.features, features), chain=(chain.features, features))
        self.require_sizes(model=(model.actions, actions), chain=(chain.dimensions, actions))
        optimizer.require_room(chain)
        self.model, self.chain, self.optimizer, self.noise = model, chain, optimizer, noise
        self.planner = Planner(actions, plant.dt, drives="acceleration", low=plant.action_low, high=plant.action_high)
        self.states = nn.Buffer(self.action.new_zeros(longest_trial + 1, features))
        self.actions = nn.Buffer(self.action.new_zeros(longest_trial, actions))
        self.start = nn.Buffer(self.action.new_zeros(features))
        self.samples, self.over = Scalar(0, below=longest_trial + 1), Scalar(False)  # of the trial under way
        self.trials, self.search_seed = Scalar(0, below=2**62), Scalar(0, below=2**53)

    @rule
    def reset(self) -> None:
        self.chain.reset()
        self.planner.reset()
        self.samples = 0

    @rule
    def act(self, state: Tensor, rng: Generator | None) -> bool:
        planner, due = self.planner, self.planner.arrived()
        if rng is not None and self.samples == 0:
            self.states[0].copy_(state)
            self.search_seed = int(rng.random() * 2**53)
        if due:
            t = planner.begin(self.chain.choose(state, planner.motion[ACCELERATION]))
            for i in range(planner.dimensions):
                extra, gain, acceleration = unpack(self.chain.choice[i :: planner.dimensions])
                ramp = 0.0 if rng is None else self.noise * rng.standard_normal()
                distance, velocity = quintic.ramp(float(planner.motion[VELOCITY, i]), 0.0, ramp, t)
                acceleration = clip(acceleration + ramp, float(planner.low[i]), float(planner.high[i]))
                planner.aim(i, distance + extra, velocity + gain, acceleration)
        planner.advance(self.action)
        return due

    @rule
    def learn(self, state: Tensor, outcome: Outcome, over: bool) -> None:
        t = self.samples
        if t == len(self.actions):
            raise ValueError("the trial has reached longest_trial: call upkeep whenever needs_upkeep")
        self.actions[t].copy_(self.action)
        self.states[t + 1].copy_(state)
        self.samples = t if outcome.terminated else t + 1  # a crash does not follow the usual dynamics
        self.over = over

    @rule
    def needs_upkeep(self) -> bool:
        return self.over or self.samples == len(self.actions)

    def warm_up(self) -> None:
        twin = copy.deepcopy(self)
        twin.optimizer.guesses, twin.optimizer.iterations = 1, 4
        twin.model.update(twin.states[:2], twin.actions[:1])
        twin.optimizer.optimize(twin.chain, twin.model, twin.start, np.random.default_rng(0))

    def upkeep(self) -> None:
        samples, trials = self.samples, self.trials
        if not self.over:
            raise ValueError(
                f"this agent needs trials that end (see restart_after), but one has reached longest_trial={samples}"
            )
        if trials == 0:
            self.start.copy_(self.states[0])
        shift = self.model.difference(self.states[0], self.start).abs().numpy()
        if (shift > SAME_START * np.subtract(self.plant.high, self.plant.low)).any():
            raise ValueError(
                f"this agent needs each trial to start from one state, but the first started from "
                f"{self.start.tolist()} and trial {trials + 1} from {self.states[0].tolist()}"
            )
        self.model.update(self.states[: samples + 1], self.actions[:samples])
        if (trials + 1).bit_count() == 1:
            self.optimizer.optimize(self.chain, self.model, self.start, np.random.default_rng(self.search_seed))
        self.samples, self.over, self.trials = 0, False, trials + 1
