"""The via-point learner of Miyamoto et al. 2004."""

from numpy.random import Generator
from torch import Tensor

from viatorch.agents.actor_critic import ActorCriticAgent
from viatorch.checks import Positive, Whole, checked
from viatorch.jit import gather, rule
from viatorch.learners import TDCritic, ViaPointActor
from viatorch.motion.planner import VELOCITY, Planner
from viatorch.plants import PlantSpec


class ViaPointAgent(ActorCriticAgent):
    """An actor-critic whose actions are via-points, which a planner joins by minimum-jerk curves (Fig. 3).

    Args:
        velocity_features: where the state shows the curve's own velocity, if it does. Each curve then starts from the
            plant's measured velocity.
        critic_each_sample: the "ordinary implementation": the critic learns at each sample, and the actors learn from
            eq. 12. Otherwise all learn from eq. 14, once a via-point.
        reward_scale: multiplies each reward but a terminal one, which stands for a whole value.
    """

    @checked
    def __init__(
        self,
        plant: PlantSpec,
        critic: TDCritic,
        actor: ViaPointActor,
        planner: Planner,
        *,
        velocity_features: list[Whole] | None = None,
        critic_each_sample: bool = False,
        reward_scale: Positive = 1.0,
    ) -> None:
        super().__init__(plant, critic, actor, velocity_features, critic_each_sample, reward_scale)
        self.require_sizes(actor=(actor.perturbed - 1, plant.actions), planner=(planner.dimensions, plant.actions))
        self.planner = planner

    @rule
    def reset(self) -> None:
        self.forget_episode()
        self.planner.reset()

    @rule
    def due(self) -> bool:
        return self.planner.arrived()

    @rule
    def act(self, state: Tensor, rng: Generator | None) -> bool:
        due = self.due()
        if due:
            self.decide(state, rng)
            if len(self.velocity_features):
                gather(state, self.velocity_features, self.planner.motion[VELOCITY])
            choice, half = self.actor.choice, self.actor.perturbed
            self.planner.plan(choice[:half], choice[half:])
        self.planner.advance(self.action)
        return due

    @rule
    def mark(self, marks: Tensor) -> None:
        marks[0] = self.planner.length * self.planner.dt + self.actor.choice[-1]  # eqs 5 and 7
        marks[1] = self.planner.tentative[0]
