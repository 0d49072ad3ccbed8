"""TensorBoard: one run for each seed, and one for their mean.

The curves live in the checkpoints. The event files are only a view of them, written anew at each start, so that a
resumed run shows one clean curve. Events are appended directly, since `SummaryWriter` costs a thread a run and hides a
full disk in it.
"""

import math
import time
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary.writer.record_writer import RecordWriter

from viatorch.experiment.config import Settings, flatten
from viatorch.experiment.run import Run


class Board:
    def __init__(self, path: Path, settings: Settings, runs: list[Run]) -> None:
        self.path, self.runs, self.file_name = path, runs, f"events.out.tfevents.{time.time_ns()}"
        self.written = {"mean": 0} | {f"seed_{run.seed}": 0 for run in runs}  # the last step of each
        score = runs[0].plant.score_name
        self.tags = {"training_score": f"1_learning/{score}", "score": f"1_learning/{score}_noise_free"}
        self.hidden = ("at", "steps") if settings.checks else ("at", "steps", "score")  # it is then that of training
        restart = Event(wall_time=time.time(), session_log=SessionLog(status=SessionLog.START))
        for name in self.written:
            (path / name).mkdir(parents=True, exist_ok=True)
            for old in (path / name).glob("events.out.tfevents.*"):
                if old.suffix[1:].isdigit() and old.name.count(".") == 3:  # other writers add their host's name
                    old.unlink()
                    old.touch()  # TensorBoard's Python loader never gets past a file that has gone
            # It also takes only a second start for a restart, at which it forgets what it had read.
            self._append(name, [Event(wall_time=time.time(), file_version="brain.Event:2"), restart, restart])
        row = hparams.hparams_pb(flatten(vars(settings)), trial_id="/".join(path.resolve().parts[-3:-1]))
        self._append("mean", [_event(0, row)])
        self.update(runs)

    def update(self, runs: list[Run]) -> None:
        """Write what is new in the curves of `runs`, and in the mean."""
        for run in runs:
            self._write_curves(f"seed_{run.seed}", [run])
        self._write_curves("mean", [run for run in self.runs if run.error is None])

    def add_image(self, picture: Path, step: int) -> None:
        width, height = Image.open(picture).size
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=picture.read_bytes())
        value = Summary.Value(tag=f"4_figures/{picture.name.removesuffix('.png')}", image=image)
        self._append("mean", [_event(step, Summary(value=[value]))])

    def _write_curves(self, name: str, runs: list[Run]) -> None:
        """The mean of `runs` at each new step that all of them have reached."""
        rows = [run.curves.after(self.written[name]) for run in runs]
        events = []
        for step in sorted(set.intersection(*map(set, rows))) if rows else ():
            means = {curve: np.mean([row[step][curve] for row in rows]) for curve in rows[0][step]}
            values = [
                Summary.Value(tag=self._tag(curve), simple_value=mean)
                for curve, mean in means.items()
                if math.isfinite(mean) and curve not in self.hidden
            ]
            events.append(_event(step, Summary(value=values)))
            self.written[name] = step
        if events:
            self._append(name, events)

    def _tag(self, curve: str) -> str:
        """Numbered, since TensorBoard sorts its groups by name."""
        return self.tags.get(curve) or (f"3_{curve}" if curve.startswith("units/") else f"2_training/{curve}")

    def _append(self, name: str, events: list[Event]) -> None:
        with (self.path / name / self.file_name).open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())


def _event(step: int, summary: Summary) -> Event:
    return Event(wall_time=time.time(), step=step, summary=summary)
