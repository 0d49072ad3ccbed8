"""The conventional actor-critic that Miyamoto et al. 2004 compare with, in section 3.3."""

from numpy.random import Generator
from torch import Tensor

from viatorch.agents.actor_critic import ActorCriticAgent
from viatorch.checks import Count, Positive, Whole, checked
from viatorch.jit import gather, rule
from viatorch.learners import PerturbedActor, TDCritic
from viatorch.learners.counters import Countdown
from viatorch.plants import PlantSpec


class FixedIntervalAgent(ActorCriticAgent):
    """Decides every `interval` samples, and holds its choice.

    Args:
        velocity_features: if set, the choice is a desired value of these features, and the action is the acceleration
            that reaches it in one sample. Otherwise the choice is the action.
        reward_scale: multiplies each reward but a terminal one, which stands for a whole value.
    """

    @checked
    def __init__(
        self,
        plant: PlantSpec,
        critic: TDCritic,
        actor: PerturbedActor,
        *,
        interval: Count = 10,
        velocity_features: list[Whole] | None = None,
        reward_scale: Positive = 1.0,
    ) -> None:
        super().__init__(plant, critic, actor, velocity_features, False, reward_scale)
        self.require_sizes(actor=(len(actor.choice), plant.actions))
        self.clock, self.dt = Countdown(interval), plant.dt

    @rule
    def reset(self) -> None:
        self.forget_episode()
        self.clock.expire()

    @rule
    def due(self) -> bool:
        return self.clock.due()

    @rule
    def act(self, state: Tensor, rng: Generator | None) -> bool:
        due = self.clock.tick()
        if due:
            self.decide(state, rng)
        if len(self.velocity_features):  # (choice - velocity) / dt
            gather(state, self.velocity_features, self.action).sub_(self.actor.choice).div_(-self.dt)
        else:
            self.action.copy_(self.actor.choice)
        return due
