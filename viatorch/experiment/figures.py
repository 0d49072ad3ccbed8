"""A run's pictures: its learning curves, its motion, and an animation."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from viatorch.experiment.checkpoint import write_atomically
from viatorch.experiment.curves import History
from viatorch.experiment.run import Run, rank
from viatorch.experiment.tables import printable
from viatorch.plants import Episode, Plant


def draw_run(runs: list[Run], folder: Path) -> list[Path]:
    """Draw the curves of all `runs`, and the motion of the best. Returns the still pictures."""
    best = max(runs, key=lambda run: rank(run.verdict))
    figures = {"learning_curves": learning_curves([run.history for run in runs], best.settings.unit, best.plant)}
    episode = best.worker.call(best.test)[0]
    figures["motion"] = best.worker.call(lambda: motion(best, episode))
    if frames := best.plant.film(episode):
        animate(*frames, folder / f"{best.plant.film_name}.gif")
    return [save(figure, folder / f"{name}.png") for name, figure in figures.items()]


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
    marks = sorted(set.intersection(*(set(history["at"]) for history in histories)))
    x, y = (np.array([np.array(h[name])[np.isin(h["at"], marks)] for h in histories]) for name in (against, curve))
    draws = np.random.default_rng(0).multinomial(len(y), [1 / len(y)] * len(y), 1000)
    (line,) = axes.plot(x.mean(0), y.mean(0), label=re.sub("^_", " _", printable(label)).replace("$", r"\$"))
    low, high = np.percentile(np.einsum("dr,rt->dt", draws, y) / len(y), [2.5, 97.5], 0)
    axes.fill_between(x.mean(0), low, high, color=line.get_color(), alpha=0.2, linewidth=0)


def learning_curves(histories: list[History], unit: str, plant: Plant) -> Figure:
    """Miyamoto's Fig. 6."""
    figure, (mean, single) = new_figure(1, 2, 10, 3.6, sharey=True)
    plot_band(mean, histories, "training_score", "in training")
    plot_band(mean, histories, "score", "without noise")
    mean.legend(frameon=False)
    mean.set(title=f"Mean of {len(histories)} runs, 95% band", xlabel=unit, ylabel=plant.score_label)
    for history in histories:
        single.plot(history["at"], history["training_score"], linewidth=0.8)
    single.set(title="Single runs, in training", xlabel=unit)
    return figure


def motion(run: Run, episode: Episode) -> Figure:
    run.plant.plot(figure := Figure((10, 5), layout="constrained"), episode, noisy_trials(run))
    figure.suptitle(f"Seed {run.seed}, the best run, after training")
    return figure


def animate(frames: list[np.ndarray], seconds_a_frame: float, path: Path) -> None:
    palette = Image.fromarray(frames[0]).quantize(32)
    first, *rest = (Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    options: Any = {"save_all": True, "duration": round(seconds_a_frame * 1000), "loop": 0, "optimize": False}
    first.save(film := io.BytesIO(), "GIF", append_images=rest, **options)
    write_atomically(path, film.getvalue())
