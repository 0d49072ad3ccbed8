"""The hierarchical learner of Kimura & Kobayashi 1999."""

from numpy.random import Generator
from torch import Tensor

from viatorch.agents.box_agent import DECIDED, NOW, BoxAgent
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
            if part.grid.counts.tolist() != grid.counts.tolist():
                raise ValueError(f"{name} should have the agent's own grid")
        self.critic, self.controllers = critic, controllers

    @rule
    def reset(self) -> None:
        self.remaining[0] = 0
        self.critic.reset()
        self.controllers.reset()

    @rule
    def act(self, state: Tensor, rng: Generator | None) -> bool:
        due = self.tick()
        if due:
            self.controllers.draw(int(self.box[NOW]), rng)
        self.controllers.control(self.local, self.action)
        return due

    @rule
    def learn(self, state: Tensor, outcome: Outcome, over: bool) -> None:
        self.critic.collect(outcome.reward)
        if over or self.due():
            td, discount = self.critic.finish(int(self.box[DECIDED]), int(self.box[NOW]), outcome.terminated)
            self.controllers.update(td, discount)
            self.note(td, self.controllers.sigma)
