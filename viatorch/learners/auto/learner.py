"""How the model, the critic and the actor learn from the memory."""

import numpy as np
from numpy.random import Generator

from viatorch.checks import Count, NonNegative, checked
from viatorch.jit import Compilable, Scalar
from viatorch.kernels.segments import Stage, astray, backup
from viatorch.learners.auto.memory import GOES_ON, WindowMemory, Windows
from viatorch.learners.auto.networks import Array, like
from viatorch.learners.auto.parts import LONGEST, SegmentActor, SegmentCritic, SegmentModel, recorded
from viatorch.learners.auto.scales import Scales

LESSONS = 96  # the model's windows an update
REAL = 128  # the critic's; as many again are played on the model
MODEL_LR, CRITIC_LR, ACTOR_LR = 6e-3, 2e-3, 2e-3  # at first
EASING = 5000  # the rates fall as (1 + updates / EASING) ** -0.5
DREAM_NOISE, JITTER = 0.6, 0.9  # the largest noise on a dream's via-points, and on the state that it starts from
DREAM_ON, TRUST = 0.9, 0.1  # a dream goes on with this chance, while the model's doubt is below TRUST
CALM = 0.042  # a change of the action a sample that is too small to be worth reducing
HOMING = 0.1  # the share of `scales.standing` that a drift of one spread in every free feature costs
BLEND = 0.5  # at full caution, the weight in a search of the critic's own opinion of the first via-point
PULL = 0.03  # on the actor's outputs, which would otherwise saturate for good


class SegmentLearner(Compilable):
    """A model, a critic and an actor of segments, with the scales that they share.

    Args:
        period: of each feature of the observation, or 0.
        roughness: the share of `scales.standing` that it gives to divide the action's mean squared change by e.
        width: of each hidden layer.
    """

    @checked
    def __init__(self, period: list[NonNegative], actions: Count, *, roughness: NonNegative, width: Count) -> None:
        super().__init__()
        self.roughness, self.scales = roughness, Scales(period, actions)
        self.model, self.critic = SegmentModel(self.scales, width), SegmentCritic(self.scales, width)
        self.actor = SegmentActor(self.scales, width)
        self.change = Scalar(0.1)  # the policy's mean squared change of the action, at the rate of a whole pace
        self.lasts = Scalar(False)  # whether episodes go on long enough for a slow drift to matter

    def stiffness(self) -> float:
        """The value lost to a squared change of 1 in one action, in one sample.

        It is the slope of `roughness * log(change)`, so a task that needs quick actions pays no more than a calm one.
        """
        scales = self.scales
        usual = self.change / scales.pace**2 + CALM**2
        weight = self.roughness * (1 - self.model.caution() / 2)  # an imprecise model needs corrections more
        return scales.standing * weight * (1 - scales.discount()) / (usual * scales.actions)

    def homing(self) -> float:
        """The reward lost to one feature that is `astray` by 1. Without it, a balanced cart wanders into its walls.

        It would only bias short episodes, and would hold an imprecise model to the first gait that it found.
        """
        return self.scales.standing * HOMING * self.lasts * (1 - self.model.caution()) / self.scales.features

    def value(self, state: Array, via_point: Array | None = None) -> Array:
        """The critic's value, less the costs of roughness and of straying. By default, of the actor's choice."""
        scales, state = self.scales, self.scales.inputs(state)
        via_point = self.actor(state) if via_point is None else via_point
        gap = via_point - scales.action(state)
        value = self.critic(state, via_point) - self.stiffness() / scales.pace * (gap * gap).sum(-1)
        if homing := self.homing():
            far = astray(state[..., : scales.features], *like(state, scales.focus))
            value = value - homing * (1 - scales.discount() ** scales.pace) * far.sum(-1)
        return value

    def stage(self, curiosity: float) -> Stage:
        """The learner as the search's kernel takes it."""
        scales = self.scales
        nets = ((net.array(), net.width, net.depth) for net in (self.actor.net, self.model.net, self.critic.net))
        arrays = (buffer.numpy() for buffer in (scales.focus, scales.speed, scales.box))
        rewards = scales.discount(), scales.scatter, scales.ended(), scales.can_end
        weights = self.stiffness(), self.homing(), BLEND * self.model.caution(), float(curiosity)
        return Stage._make([*nets, self.critic.limits(), *arrays, scales.pace, *rewards, *weights])

    def learn(self, memory: WindowMemory, updates: int, rng: Generator) -> float:
        """Returns the sum of the updates' mean TD errors, as rewards a sample."""
        scales, pace = self.scales, self.scales.pace
        lengths = ((LONGEST * pace + 1) ** rng.random(updates * LESSONS) ** 0.7).astype(int).clip(1, LONGEST * pace)
        windows, start, end, reward = self._draw(memory, lengths, rng)
        lessons = recorded(scales, start, windows), self.model.examples(start, end, reward, windows)

        windows, start, end, reward = self._draw(memory, np.full(updates * REAL, pace), rng)
        fade = (scales.discount() ** windows.length).astype("f4")
        real = start, recorded(scales, start, windows), end, *backup(reward, windows.terminal, fade, scales.ended())
        self.model.assess(real[1], end, windows)

        caution = self.model.caution()
        errors, dream = 0.0, start[:REAL]
        for i in range(updates):
            steps = self.model.net.steps
            ease = (1 + steps / EASING) ** -0.5
            inputs, wanted = (part[i * LESSONS : (i + 1) * LESSONS] for part in lessons)
            self.model.update(inputs, wanted, MODEL_LR * ease)
            batch = [part[i * REAL : (i + 1) * REAL] for part in real]
            dreamt, goes_on = self._dream(dream, rng)
            fresh = batch[0] + _noise(batch[0], JITTER * (1 - caution), rng)  # the model generalises before the critic
            dream = np.where(goes_on[:, None], dreamt[1], fresh)
            inputs, end, gain, carry = map(np.concatenate, zip(batch[1:], dreamt, strict=True))
            errors += self.critic.update(inputs, gain + carry * self.value(end), CRITIC_LR * ease)
            if steps % 2:
                self._improve_actor(inputs[::2, : self.actor.net.inputs], ACTOR_LR * ease)
        return errors * scales.unit

    def _draw(
        self, memory: WindowMemory, lengths: np.ndarray, rng: Generator
    ) -> tuple[Windows, np.ndarray, np.ndarray, np.ndarray]:
        """Windows, their states at both ends, and their discounted mean rewards.

        A fifth start among the latest samples, a fifth just before changes of the reward, and the rest anywhere.
        """
        scales, size, count = self.scales, memory.size, len(lengths)
        rows, kind = rng.integers(size, size=count), rng.integers(5, size=count)
        latest = memory.row(memory.count - 1 - rng.integers(1 + size // 10, size=count))
        changes = np.diff(memory.rewards.numpy()[:size]) * (memory.follows.numpy()[: size - 1] == GOES_ON)
        surprise = (np.square(changes, dtype=float) + 1e-60).cumsum()
        unusual = surprise.searchsorted(rng.random(np.sum(kind == 1)) * surprise[-1])
        rows[kind == 1] = (unusual - rng.integers(2 * LONGEST * scales.pace, size=len(unusual))) % size
        windows = memory.windows(np.where(kind == 0, latest, rows), lengths)

        steps = np.arange(windows.rewards.shape[1])
        shares = scales.discount() ** steps * (steps < windows.length[:, None])
        reward = ((shares * windows.rewards).sum(1) / shares.sum(1) - scales.baseline) / scales.unit
        return (
            windows,
            scales.standard(windows.start),
            scales.standard(windows.end),
            reward.astype("f4") * bool(scales.scatter),
        )

    def _dream(self, start: np.ndarray, rng: Generator) -> tuple[list[np.ndarray], np.ndarray]:
        """The actor's segments, with noise, played on the model; and which of them to go on from."""
        pace, start = self.scales.pace, self.scales.inputs(start)
        via_point = self.actor(start)
        via_point = (via_point + _noise(via_point, DREAM_NOISE, rng)).clip(-1, 1)
        inputs = self.critic.inputs(start, via_point)
        end, reward, ending, doubt = self.model.predict(inputs, via_point, np.full((1, 1), pace, "f4"))
        worth = backup(reward, ending, self.scales.discount() ** pace, self.scales.ended())
        goes_on = rng.random(len(start)) < DREAM_ON * (1 - ending) * (doubt < TRUST)
        return [inputs, end, *worth], goes_on

    def _improve_actor(self, state: np.ndarray, lr: float) -> None:
        """One step up the critic's slope, scaled so that the steepest states do not drown the rest."""
        done = self.actor.net.run(self.scales.inputs(state), to_descend=True)
        via_point = np.tanh(done.out[0])
        gap = via_point - self.scales.action(state)
        slope = 2 * self.stiffness() / self.scales.pace * gap - self.critic.slope(state, via_point)
        size = np.sqrt(np.mean(slope * slope, 1, keepdims=True))
        slope /= (size + size.mean()) / 2 + 1e-12
        self.actor.net.descend(done, (slope * (1 - via_point**2) + PULL * done.out) / len(state), lr)


def _noise(rows: np.ndarray, largest: float, rng: Generator) -> np.ndarray:
    """Normal noise, with a size for each row."""
    return largest * rng.random((len(rows), 1), np.float32) * rng.standard_normal(rows.shape, np.float32)
