"""A run's pictures: its learning curves, its motion, and an animation."""

import io
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from viatorch.experiment.checkpoint import write_atomically
from viatorch.experiment.config import Settings
from viatorch.experiment.curves import History
from viatorch.experiment.run import Run, rank
from viatorch.experiment.tables import printable
from viatorch.plants import Episode, Plant


def draw_run(runs: list[Run], folder: Path) -> list[Path]:
    """Draw the curves of all `runs`, and the motion of the best, unless that would take a step that is not allowed."""
    best = max(runs, key=lambda run: rank(run.verdict))
    curves = learning_curves([run.history for run in runs], best.settings, best.plant)
    pictures = [save(curves, folder / "learning_curves.png")]
    if best.settings.checks:
        rng = best.start_test()
        figure = best.worker.call(lambda: motion(best, best.episode or best.tester.play(rng)))
        pictures.append(save(figure, folder / "motion.png"))
        try:
            film = best.worker.call(lambda: animation(best))
        except Exception as error:  # such as a missing display
            film = None
            logging.getLogger(__name__).warning(printable(f"There is no animation, since rendering failed: {error!r}"))
        if film:
            write_atomically(path := folder / f"{best.plant.film_name}.gif", film)
            pictures.append(path)
    return pictures


def noisy_trials(run: Run) -> Iterator[Episode]:
    """Nine trials with noise of the policy that `run.test` last played. Only those that are asked for are played."""
    rng = np.random.default_rng([run.seed, 2])
    return (run.tester.play(rng, noisy=True) for _ in range(9))


def new_figure(rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Figure, Any]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def save(figure: Figure, path: Path) -> Path:
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture := io.BytesIO(), format=path.suffix[1:] or None, dpi=100)
    write_atomically(path, picture.getvalue())
    return path


def plot_band(axes: Axes, histories: list[History], curve: str, label: str, against: str = "at") -> None:
    """The mean over runs, in a 95% bootstrap confidence band."""
    marks = sorted(set.intersection(*(set(np.compress(np.isfinite(h[curve]), h["at"])) for h in histories)))
    x, y = (np.array([np.array(h[name])[np.isin(h["at"], marks)] for h in histories]) for name in (against, curve))
    draws = np.random.default_rng(0).multinomial(len(y), [1 / len(y)] * len(y), 1000)
    label = re.sub("^_", " _", printable(label)).replace("$", r"\$")
    (line,) = axes.plot(x.mean(0), y.mean(0), ".-" if len(marks) < 20 else "-", label=label)
    low, high = np.percentile(np.einsum("dr,rt->dt", draws, y) / len(y), [2.5, 97.5], 0)
    axes.fill_between(x.mean(0), low, high, color=line.get_color(), alpha=0.2, linewidth=0)


def learning_curves(histories: list[History], settings: Settings, plant: Plant) -> Figure:
    """Miyamoto's Fig. 6."""
    figure, (mean, single) = new_figure(1, 2, 10, 3.6, sharey=True)
    plot_band(mean, histories, "training_score", "in training")
    if settings.checks:
        plot_band(mean, histories, "score", "without noise")
    mean.legend(frameon=False)
    title = f"Mean of {len(histories)} runs, 95% band" if histories[1:] else "One run"
    mean.set(title=title, xlabel=settings.unit, ylabel=plant.score_label)
    for history in histories:
        known = np.isfinite(history["training_score"])
        single.plot(*np.compress(known, [history["at"], history["training_score"]], 1), linewidth=0.8)
    single.set(title="Single runs, in training", xlabel=settings.unit)
    return figure


def motion(run: Run, episode: Episode) -> Figure:
    run.plant.plot(figure := Figure((10, 5), layout="constrained"), episode, noisy_trials(run))
    figure.suptitle(f"Seed {run.seed}, the best run, after training")
    return figure


def animation(run: Run, seconds: float = 6, width: int = 640, height: int = 320) -> bytes | None:
    """A GIF of the start of a noise-free episode, in real time."""
    plant, frames = run.tester.plant, list[Image.Image]()
    if not (dt := plant.frame_seconds()):
        return None

    def snap() -> None:
        (frame := Image.fromarray(plant.frame())).thumbnail((width, height))
        frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))

    stride = max(1, round(0.04 / dt + 0.2))
    run.tester.play(run.start_test(), most=max(round(seconds / dt), 30), stop=snap, stride=stride)
    options: Any = {"save_all": True, "duration": round(stride * dt * 1000), "loop": 0, "optimize": False}
    frames[0].save(film := io.BytesIO(), "GIF", append_images=frames[1:], **options)
    return film.getvalue()
