"""What every agent is."""

from typing import Annotated

import torch
from numpy.random import Generator
from torch import Tensor, nn

from viatorch.agents.controller import Controller, Engine
from viatorch.checks import Finite
from viatorch.jit import OUT, Compilable, Constant, Scalar, is_finite, rule, wrap_
from viatorch.layers.agsbf import AGSBF
from viatorch.plants import Outcome, PlantSpec

State = Annotated[Tensor, "plant.features"]


class Agent(Compilable):
    """The base of all agents. An episode calls these rules:

        reset(); observe(state)
        repeat: act(state, rng); the plant steps; observe(state); learn(state, outcome, over)

    A noise-free episode passes `rng=None` and never calls `learn`. Whatever changes must live in a parameter or a
    buffer, so that a run can be saved after any sample.
    """

    mark_size = 2
    compiles = True  # false for an agent whose methods are any torch code: it always runs eagerly
    experience: tuple[str, ...] = ()  # the prefixes of the state dict that only learning needs, such as a replay memory

    def __init__(self, plant: PlantSpec) -> None:
        super().__init__()
        self.plant = plant
        self.action = nn.Buffer(torch.zeros(plant.actions, dtype=torch.float64))
        self.notes_count, self.notes_td, self.notes_noise = Scalar(0.0), Scalar(0.0), Scalar(0.0)
        self.period = Constant(self.action.new_tensor(plant.period), persistent=False)
        self.wrapped = nn.Buffer(self.action.new_zeros(plant.features), persistent=False)

    @rule
    def reset(self) -> None:
        """An episode is about to start."""

    @rule
    def observe(self, state: State) -> None:
        """Work on a new state that `act` and `learn` both need."""

    @rule
    def act(self, state: State, rng: Generator | None) -> bool:
        """Fill `self.action` for the next sample. Returns whether that took a new decision."""
        raise NotImplementedError("an agent needs a @rule act(self, state, rng)")

    @rule
    def learn(self, state: State, outcome: Annotated[Outcome, Finite], over: bool) -> None:
        """The sample led to `state`. `over` says that the episode has ended, for whatever reason."""

    @rule
    def note(self, td: float, noise: float, count: int = 1) -> None:
        """Add updates, with these means, to the curves of TD error and noise size."""
        self.notes_count += count
        self.notes_td += count * abs(td)
        self.notes_noise += count * abs(noise)

    def noted(self) -> dict[str, float]:
        """The count of `note`s so far, and their sums."""
        return {"updates": self.notes_count, "td_error": self.notes_td, "noise": self.notes_noise}

    @rule
    def mark(self, marks: Annotated[Tensor, "mark_size", OUT]) -> None:
        """Write two numbers about the last decision, for the figures: a tentative via-point's delay and position."""

    @rule
    def needs_upkeep(self) -> bool:
        """Whether `upkeep` must run before the next sample. An agent with an AGSBF says so when that is full."""
        return False

    def upkeep(self) -> None:
        """Work that compiled code cannot do. It must leave `needs_upkeep` false."""
        for net in self.networks().values():
            if net.is_full():
                net.sort_units()
                net.reserve(max(96, net.num_units // 48))  # small steps, since unsorted units are slow to search

    def upkeep_ahead(self, samples: int) -> None:
        """Between two episodes of a robot: do now what would otherwise need `upkeep` within the next `samples`."""
        for net in self.networks().values():
            if net.capacity <= min(net.num_units + samples, net.max_units):
                net.sort_units()
                net.reserve(min(2 * samples + net.num_units // 48, net.max_units - net.num_units) + 1)

    def warm_up(self) -> None:
        """Compile what `upkeep` needs, and change nothing, so that training is not timed or held up by that."""

    def networks(self) -> dict[str, AGSBF]:
        return {name.removesuffix(".net"): net for name, net in self.named_modules() if isinstance(net, AGSBF)}

    def require_sizes(self, **sizes: tuple[int, int]) -> None:
        """Refuse parts that do not fit the plant or each other, as `part=(its size, the right size)`."""
        for part, (size, right) in sizes.items():
            if size != right:
                raise ValueError(f"{part} has size {size}, where this agent and plant need {right}")

    @rule
    def respond(self, state: State) -> None:
        """One noise-free sample on a state from outside, whose angles need not be wrapped."""
        if not is_finite(state):
            raise ValueError("state is not finite")
        self.observe(wrap_(self.wrapped.copy_(state), self.period))
        self.act(self.wrapped, None)

    def controller(self, engine: Engine = "compiled") -> Controller:
        """A noise-free controller that learns nothing, on a copy of the agent as it is now."""
        return Controller(self, engine)
