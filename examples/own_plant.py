"""A plant of your own trains at compiled speed: hold a mass on a spring away from its rest, in a wind."""

from numpy.random import Generator
from torch import Tensor

import viatorch
from viatorch import Outcome, Plant, rule


class Spring(Plant):
    def __init__(self, stiffness: float = 2.0) -> None:
        super().__init__(
            dt=0.05, low=[-2, -4], high=[2, 4], action_low=[-5], action_high=[5], horizon=100, test_episodes=20
        )
        self.stiffness = stiffness

    @rule
    def reset(self, rng: Generator) -> None:
        self.state[0], self.state[1] = rng.uniform(-1.0, 1.0), 0.0

    @rule
    def step(self, action: Tensor, rng: Generator) -> Outcome:
        x, v = float(self.state[0]), float(self.state[1])
        v += self.dt * (float(action[0]) - self.stiffness * x - v + rng.normal(0.0, 0.5))
        self.state[0], self.state[1] = x + self.dt * v, v
        return Outcome(-abs(x - 1))


def main() -> float:
    trained = viatorch.train(Spring(), "kimura", steps=2_000_000)
    print(f"{trained.summary['steps']:,} steps in {trained.summary['cpu_seconds']:.2f} s")
    return trained.summary["score"]


if __name__ == "__main__":
    print(f"Return: {main():.0f}, where doing nothing earns about -100")
