"""The results of Kimura & Kobayashi 1999, from the studies of conf/experiment/kimura1999.yaml."""

import numpy as np
from matplotlib.figure import Figure

from viatorch.experiment import figures
from viatorch.experiment.papers.report import Claim, Report, Study, at_least, at_most, exceeds, finite_median
from viatorch.experiment.tables import table
from viatorch.plants import KimuraCartPole

READINGS = {"normalised": "normalised units", "box": "box widths", "si": "SI units"}
GRIDS = {"5x5": "3×3×5×5", "6x6": "3×3×6×6"}
Q_GRIDS = {"q_10x5": "3×3×10×5", "q_12x6": "3×3×12×6"}


def report(studies: dict[str, Study]) -> Report:
    pictures = {
        "fig6": ("Fig. 6: occupancy in training, under each reading of the local coordinates", _curves(studies))
    }
    for reading in "normalised", "box":
        for number, grid in (7, "6x6"), (8, "5x5"):
            best = studies[f"{grid}_{reading}"].best
            caption = f"Fig. {number}: the greedy motion on {GRIDS[grid]} boxes, in {READINGS[reading]}"
            pictures[f"fig{number}_{reading}"] = caption, figures.motion(best, best.test()[0])
    title = (
        "Kimura & Kobayashi 1999: Stochastic real-valued reinforcement learning to solve a non-linear control problem"
    )
    return Report(title, _claims(studies), _results(studies), pictures)


def _claims(studies: dict[str, Study]) -> list[Claim]:
    late = {name: _late(study) for name, study in studies.items()}
    holds = {name: (study.final("score") >= 0.8).mean() for name, study in studies.items()}
    occupancy, share = "late occupancy", "share of greedy policies with occupancy of 0.8 or more"
    saturated, claims = "share of forces saturated", []
    for (grid, boxes), (q, q_boxes) in zip(GRIDS.items(), Q_GRIDS.items(), strict=True):
        name = f"{grid}_normalised"
        early = studies[name].curve("training_score", end=0.01)
        claims += [
            exceeds(f"{boxes} learns to gain positive rewards (Fig. 6)", "late and first occupancy", late[name], early),
            at_least(f"Its greedy policies on {boxes} are feasible (Figs 7, 8)", share, holds[name], 0.8, 0.25),
            exceeds(f"{boxes} does better than Q-learning on {q_boxes}", occupancy, late[name], late[q]),
            at_most(f"Q-learning on {q_boxes} cannot hold the pole", share, holds[q], 0, 0.2),
        ]
    for reading, units in READINGS.items():
        five, six = studies[f"5x5_{reading}"], studies[f"6x6_{reading}"]
        claims += [
            exceeds(
                f"5×5 learns faster than 6×6, in {units} (Fig. 6)",
                "occupancy over all of training",
                five.curve("training_score"),
                six.curve("training_score"),
            ),
            at_least(
                f"6×6 is bang-bang near upright, in {units} (Fig. 7)",
                saturated,
                finite_median(_saturated(six)),
                0.8,
                0.5,
            ),
            at_most(
                f"5×5 is linear near upright, in {units} (Fig. 8)", saturated, finite_median(_saturated(five)), 0.2, 0.5
            ),
        ]
    return claims


def _results(studies: dict[str, Study]) -> str:
    header = [
        "study",
        "late occupancy",
        "late bumps a minute",
        "greedy occupancy",
        "greedy bumps",
        "solved",
        "saturated",
    ]
    rows = []
    for name, study in studies.items():
        run = study.runs[0]
        minutes = run.history["steps"][-1] / len(run.history["steps"]) * run.plant.dt / 60  # between log points
        means = _late(study), study.curve("bumps", start=0.9) / minutes, study.final("score"), study.final("bumps")
        rows.append(
            [name, *(float(values.mean()) for values in means), study.solved(), finite_median(_saturated(study))]
        )
    legend = (
        "Means over runs. Occupancy is the share of steps in the +1 region: late over the last tenth of training, and "
        "greedy over a noise-free minute from the start state. Riding the bumpers can earn it, so bumps stand beside "
        "it; a run is solved at 0.8 with no bump. Saturated is the median share of forces at their limit there."
    )
    return table(header, rows) + "\n\n" + legend


def _curves(studies: dict[str, Study]) -> Figure:
    panels = {units: {f"{grid}_{key}": boxes for grid, boxes in GRIDS.items()} for key, units in READINGS.items()}
    figure, axes = figures.new_figure(1, 4, 12, 3.4, sharey=True)
    for panel, (title, labels) in zip(axes, (panels | {"Q-learning": Q_GRIDS}).items(), strict=True):
        for name, label in labels.items():
            figures.plot_band(panel, studies[name].histories, "training_score", label)
        panel.set(title=title, xlabel="steps", ylim=(0, 1.02))
        panel.legend(frameon=False)
    axes[0].set(ylabel=KimuraCartPole.score_label)
    return figure


def _late(study: Study) -> np.ndarray:
    return study.curve("training_score", start=0.9)


def _saturated(study: Study) -> np.ndarray:
    """Each greedy policy's share of forces at the limit while in the +1 region. NaN if it never gets there."""
    limit = study.runs[0].plant.spec.action_high[0]
    return np.array([(np.abs(e.actions[e.goal]) >= limit).mean() if e.goal.any() else np.nan for e in study.episodes])
