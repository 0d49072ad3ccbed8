"""The results of Miyamoto et al. 2004, from the studies of conf/experiment/miyamoto2004.yaml."""

import numpy as np
from matplotlib.figure import Figure

from viatorch.experiment import figures
from viatorch.experiment.papers.report import Claim, Report, Study, at_least, at_most, exceeds, finite_median
from viatorch.experiment.tables import table
from viatorch.plants import Episode
from viatorch.plants.cart_pole import X
from viatorch.plants.miyamoto import DT, jerk_of

FIXED = {f"interval_{n}": f"interval {n}" for n in (1, 5, 10, 15)}
POLES = {"short_pole": "0.25 m", "via_point": "0.35 m", "long_pole": "0.5 m"}
CHANGES = {"shortened_pole": "0.35 m, then 0.25 m", "lengthened_pole": "0.35 m, then 0.5 m"}


def report(studies: dict[str, Study]) -> Report:
    main, best = studies["via_point"], studies["via_point"].best
    pictures = {
        "fig5": ("Fig. 5: the learned motion", figures.motion(best, best.test()[0])),
        "fig6": ("Fig. 6: learning curves", figures.learning_curves(main.histories, best.settings, best.plant)),
        "fig7": ("Fig. 7: fixed intervals", _curves(studies, FIXED | {"via_point": "via-points"})),
        "eq12": ("Eq. 12 beside eq. 14", _curves(studies, {"via_point": "eq. 14", "eq12": "eq. 12"})),
        "poles": ("Section 4: other poles", _curves(studies, POLES)),
        "changes": ("Section 4: a pole that changes halfway", _curves(studies, CHANGES)),
    }
    title = "Miyamoto et al. 2004: Reinforcement learning with via-point representation"
    return Report(title, _claims(studies), _results(studies), pictures)


def _claims(studies: dict[str, Study]) -> list[Claim]:
    main, late = studies["via_point"], {name: _late_t_up(study) for name, study in studies.items()}
    solved = {name: study.final("solved").mean() for name, study in studies.items()}
    swing, balance = _intervals(main)
    rival = max(FIXED, key=lambda name: late[name].mean())
    t_up, share = "t_up in late training (s)", "share of runs solved"
    return [
        at_least("It learns to swing up and balance (Fig. 6)", share, solved["via_point"], 0.8, 0.5),
        exceeds("Via-points are sparse in the swing and dense in balance (Fig. 5)", "interval (s)", swing, balance),
        at_most(
            "Tentative via-points are almost where the next ones fall (Fig. 5)",
            "their miss, over the distance between via-points",
            finite_median(np.array([_tentative_miss(episode) for episode in main.episodes])),
            0.25,
            0.5,
        ),
        at_most(
            "The last trials with noise cannot be told apart (Fig. 5)",
            "RMS gap in x to the noise-free trial, over its range of x",
            finite_median(_noise_spread(main)),
            0.05,
            0.15,
        ),
        at_least("Interval 5 does well (Fig. 7)", t_up, late["interval_5"].mean(), 7, 4),
        at_least("Interval 10 does well (Fig. 7)", t_up, late["interval_10"].mean(), 7, 4),
        exceeds("Interval 5 is better than 1 (Fig. 7)", t_up, late["interval_5"], late["interval_1"]),
        exceeds("Interval 10 is better than 15 (Fig. 7)", t_up, late["interval_10"], late["interval_15"]),
        exceeds(f"Via-points match the best fixed interval, here {rival[9:]}", t_up, late["via_point"], late[rival], 1),
        exceeds(
            "Interval 10 is jerkier than via-points (section 3.3)",
            "RMS jerk (m/s³)",
            _jerk(studies["interval_10"]),
            _jerk(main),
        ),
        exceeds("Eq. 14 works as well as eq. 12 (section 2.3.2)", t_up, late["via_point"], late["eq12"], 1),
        exceeds("Eq. 12 costs more than eq. 14", "CPU time a plant step (µs)", _cost(studies["eq12"]), _cost(main)),
        *(
            at_least(f"It needs no retuning for a pole of {pole} (section 4)", share, solved[name], 0.8, 0.5)
            for name, pole in (POLES | CHANGES).items()
            if name != "via_point"
        ),
        exceeds(
            "It finds its own intervals: longer in the swing of a longer pole (section 4)",
            "interval at 0.5 m and at 0.25 m (s)",
            _intervals(studies["long_pole"])[0],
            _intervals(studies["short_pole"])[0],
        ),
        exceeds(
            "It finds them again when the pole changes (section 4)",
            "swing interval after a change to 0.5 m and to 0.25 m (s)",
            _intervals(studies["lengthened_pole"])[0],
            _intervals(studies["shortened_pole"])[0],
        ),
    ]


def _results(studies: dict[str, Study]) -> str:
    header = ["study", "solved", "late t_up (s)", "t_up (s)", "decisions a trial", "swing interval (s)"]
    header += ["balance interval (s)", "swing jerk", "peak jerk", "balance jerk"]
    rows = []
    for name, study in studies.items():
        decisions = np.array([episode.decided.sum() for episode in study.episodes])
        jerks = (study.final(f"{kind}_jerk") for kind in ("swing", "peak", "balance"))
        medians = map(finite_median, (study.final("score"), decisions, *_intervals(study), *jerks))
        rows.append([name, study.solved(), float(_late_t_up(study).mean()), *medians])
    legend = (
        "Late t_up is the mean over the last tenth of training, with noise. The rest are medians over the runs' final "
        "policies, without noise. Jerk is in m/s³."
    )
    return table(header, rows) + "\n\n" + legend


def _curves(studies: dict[str, Study], labels: dict[str, str]) -> Figure:
    figure, (score, interval) = figures.new_figure(1, 2, 10, 3.6)
    for name, label in labels.items():
        figures.plot_band(score, studies[name].histories, "training_score", label)
        figures.plot_band(interval, studies[name].histories, "interval", label)
    unit = studies["via_point"].runs[0].settings.unit
    score.set(xlabel=unit, ylabel="t_up in training (s)")
    interval.set(xlabel=unit, ylabel="mean time between decisions (s)", ylim=(0, None))
    figure.legend(*score.get_legend_handles_labels(), loc="outside upper center", ncols=len(labels), frameon=False)
    return figure


def _late_t_up(study: Study) -> np.ndarray:
    return study.curve("training_score", start=0.9)


def _intervals(study: Study) -> tuple[np.ndarray, np.ndarray]:
    """Each run's mean time between decisions until the pole is first up, and after. NaN if it never is."""
    intervals = np.full((2, len(study.runs)), np.nan)
    for i, episode in enumerate(study.episodes):
        starts = np.flatnonzero(episode.decided)
        gaps, swing = np.diff(starts) * DT, starts[:-1] <= episode.goal.argmax()
        if episode.goal.any() and not swing.all():
            intervals[:, i] = gaps[swing].mean(), gaps[~swing].mean()
    return intervals[0], intervals[1]


def _tentative_miss(episode: Episode) -> float:
    starts = np.flatnonzero(episode.decided)
    x, tentative = episode.states[starts, X], episode.marks[starts, 1]
    steps = np.abs(np.diff(x))
    return np.abs(tentative[:-2] - x[2:]).mean() / steps.mean() if len(x) > 2 and steps.any() else np.nan


def _noise_spread(study: Study) -> np.ndarray:
    spreads = []
    for run, episode in zip(study.runs, study.episodes, strict=True):
        x = episode.states[:, X]
        gaps = [trial.states[: len(x), X] - x[: len(trial.states)] for trial in figures.noisy_trials(run)]
        spreads.append(np.sqrt(np.mean(np.concatenate(gaps) ** 2)) / np.ptp(x) if np.ptp(x) else np.nan)
    return np.array(spreads)


def _jerk(study: Study) -> np.ndarray:
    return np.array([np.sqrt(np.mean(jerk_of(episode) ** 2)) for episode in study.episodes])


def _cost(study: Study) -> np.ndarray:
    return np.array([run.cpu_seconds for run in study.runs]) / study.final("steps") * 1e6
