"""A run's pictures: its learning curves, its motion, and an animation."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from viatorch.experiment.checkpoint import write_atomically
from viatorch.experiment.run import Run, rank
from viatorch.experiment.tables import printable
from viatorch.plants import Episode, KimuraCartPole, MiyamotoCartPole, Plant
from viatorch.plants.cart_pole import THETA, THETA_DOT, CartPole, X

History = dict[str, list[float]]
SCORE_LABELS = {"t_up": "t_up (s)", "occupancy": "share of steps in the +1 region", "return": "return"}


def draw_run(runs: list[Run], folder: Path) -> list[Path]:
    """Draw the curves of all `runs`, and the motion of the best. Returns the still pictures."""
    best = max(runs, key=lambda run: rank(run.verdict))
    figures = {"learning_curves": learning_curves([run.history for run in runs], best.settings.unit, best.plant)}
    episode = best.worker.call(best.test)[0]
    figures["motion"] = best.worker.call(lambda: motion(best, episode))
    pictures = [save(figure, folder / f"{name}.png") for name, figure in figures.items()]
    if isinstance(best.plant, CartPole):
        animate(best.plant, episode, folder / "swing_up.gif")
    return pictures


def best_of(runs: list[Run]) -> Run:
    return max(runs, key=lambda run: (run.verdict["solved"], run.verdict["score"]))


def noisy_trials(run: Run) -> list[Episode]:
    """Nine trials with noise of the policy that `run.test` last played."""
    rng = np.random.default_rng([run.seed, 2])
    return [run.tester.play(rng, noisy=True) for _ in range(9)]


def new_figure(rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Figure, Any]:
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save(figure: Figure, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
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
    mean.set(title=f"Mean of {len(histories)} runs, 95% band", xlabel=unit, ylabel=SCORE_LABELS.get(plant.score_name))
    for history in histories:
        single.plot(history["at"], history["training_score"], linewidth=0.8)
    single.set(title="Single runs, in training", xlabel=unit)
    return figure


def motion(run: Run, episode: Episode) -> Figure:
    if isinstance(run.plant, MiyamotoCartPole):
        figure = via_points(episode, noisy_trials(run), run.plant.dt)
    elif isinstance(run.plant, KimuraCartPole):
        figure = state_action_flow(episode, run.plant.dt)
    else:
        figure, (states, actions) = new_figure(2, 1, 10, 5, sharex=True)
        states.plot(episode.states)
        actions.plot(episode.actions)
        states.set(ylabel="observations")
        actions.set(ylabel="actions", xlabel="steps")
    figure.suptitle(f"Seed {run.seed}, the best run, after training")
    return figure


def via_points(episode: Episode, noisy: list[Episode], dt: float) -> Figure:
    """Miyamoto's Fig. 5: x and theta in a noise-free trial, over nine trials with noise. On the left, the swing."""
    figure, axes = new_figure(2, 2, 10, 5, sharex="col", sharey="row", width_ratios=[2, 3])
    decisions = np.flatnonzero(episode.decided)
    for (cart, pole), size in zip(axes.T, (5, 2), strict=True):
        for trial in (*noisy, episode):
            style: Any = {"color": "black", "label": "no noise"} if trial is episode else {"color": "0.8", "lw": 0.6}
            t = np.arange(len(trial.states)) * dt
            cart.plot(t, trial.states[:, X], **style)
            pole.plot(*_broken_at_wraps(t, trial.states[:, THETA]), **style)
        cart.plot(decisions * dt, episode.states[decisions, X], "o", ms=size, mfc="none", label="via-points")
        if (marks := episode.marks[decisions]).any():
            cart.plot(decisions * dt + marks[:, 0], marks[:, 1], "x", ms=size, color="C3", label="tentative")
        pole.set(xlabel="time (s)")
    axes[0, 0].set(ylabel="x (m)", xlim=(0, max(2.5, episode.goal.argmax() * dt + 1)))
    axes[0, 0].legend(frameon=False)
    axes[1, 0].set(ylabel="θ (rad)")
    return figure


def state_action_flow(episode: Episode, dt: float, seconds: float = 20) -> Figure:
    """Kimura's Figs 7 and 8: the greedy motion over time, and the force along its path in the pole's plane."""
    figure, (over_time, plane) = new_figure(1, 2, 10, 4)
    states, force = episode.states[:-1][: round(seconds / dt)], episode.actions[: round(seconds / dt), 0]
    t = np.arange(len(states)) * dt
    over_time.plot(t, states[:, X], label="x (m)")
    over_time.plot(*_broken_at_wraps(t, states[:, THETA]), label="θ (rad)")
    over_time.set(xlabel="time (s)")
    over_time.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    plane.plot(*_broken_at_wraps(states[:, THETA_DOT], states[:, THETA])[::-1], color="0.7", lw=0.5, zorder=0)
    limit = np.abs(force).max()
    dots = plane.scatter(
        states[:, THETA], states[:, THETA_DOT], c=force, s=10, cmap="coolwarm", vmin=-limit, vmax=limit
    )
    plane.set(xlabel="θ (rad)", ylabel="dθ/dt (rad/s)")
    figure.colorbar(dots, label="force (N)")
    return figure


def animate(plant: CartPole, episode: Episode, path: Path, seconds: float = 6) -> None:
    """The start of the episode, in real time."""
    stride = round(0.04 / plant.dt + 0.2)
    frames = [Image.fromarray(plant.render(state)) for state in episode.states[: round(seconds / plant.dt) : stride]]
    palette = frames[0].quantize(32)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    options: Any = {"save_all": True, "duration": round(stride * plant.dt * 1000), "loop": 0, "optimize": False}
    first.save(film := io.BytesIO(), "GIF", append_images=rest, **options)
    write_atomically(path, film.getvalue())


def _broken_at_wraps(other: np.ndarray, angle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With a gap wherever the angle jumps from one end of its range to the other."""
    jumps = np.flatnonzero(np.abs(np.diff(angle)) > np.pi) + 1
    return np.insert(other, jumps, np.nan), np.insert(angle, jumps, np.nan)
