"""A rule of your own trains at compiled speed: Kimura's controllers, with a limit on the TD error that they see."""

import viatorch
from viatorch import BoxCritic, rule
from viatorch.plants import KimuraCartPole


class CautiousCritic(BoxCritic):
    paper_finish = BoxCritic.finish  # super() does not compile, but a rule under another name does

    @rule
    def finish(self, box: int, next_box: int, terminal: bool) -> tuple[float, float]:
        td, discount = self.paper_finish(box, next_box, terminal)
        return min(max(td, -5.0), 5.0), discount


def main() -> float:
    overrides = {"agent.critic._target_": CautiousCritic, "agent.grid.units": "box"}
    trained = viatorch.train(KimuraCartPole(), "kimura", overrides=overrides)
    print(f"{trained.summary['steps']:,} steps in {trained.summary['cpu_seconds']:.2f} s")
    return trained.summary["score"]


if __name__ == "__main__":
    print(f"Occupancy: {main():.2f}")
