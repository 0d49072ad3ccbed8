"""The hierarchical learner of Kimura & Kobayashi 1999."""

from numpy.random import Generator
from torch import Tensor

from viatorch.agents.box_agent import BoxAgent
from viatorch.checks import Count, checked
from viatorch.jit import rule
from viatorch.layers.box_grid import BoxGrid
from viatorch.learners import BoxCritic, LocalLinearGaussian
from viatorch.plants import Outcome, PlantSpec


class KimuraAgent(BoxAgent):
    """Coarse boxes, each with a TD value and a linear controller with Gaussian gains (Fig. 3)."""

    @checked
    def __init__(
        self,
        plant: PlantSpec,
        grid: BoxGrid,
        critic: BoxCritic,
        controllers: LocalLinearGaussian,
        *,
        timeout: Count = 100,
    ) -> None:
        super().__init__(plant, grid, timeout)
        self.require_sizes(controllers=(controllers.out_features, plant.actions))
        for name, part in ("critic", critic), ("controllers", controllers):
            if part.grid.boxes != grid.boxes:
                raise ValueError(f"{name} should have the agent's own grid")
        self.critic, self.controllers = critic, controllers

    @rule
    def reset(self) -> None:
        self.clock.expire()
        self.critic.reset()
        self.controllers.reset()

    @rule
    def act(self, state: Tensor, rng: Generator | None) -> bool:
        due = self.tick()
        if due:
            self.controllers.draw(self.box, rng)
        self.controllers.control(self.local, self.action)
        return due

    @rule
    def learn(self, state: Tensor, outcome: Outcome, over: bool) -> None:
        self.critic.collect(outcome.reward)
        if over or self.clock.due():
            td, discount = self.critic.finish(self.decided_in, self.box, outcome.terminated)
            self.controllers.update(td, discount)
            self.note(td, self.controllers.sigma)
