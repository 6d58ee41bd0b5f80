"""A run's folder: its record, a plot of its learning curve, and TensorBoard's logs."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.summary import scalar

from demoforge.episodes.files.staging import staged
from demoforge.policies.runs.folder import RunFolder
from demoforge.policies.runs.provenance import describe_task
from demoforge.policies.runs.runner import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ROLLOUTS = {"linestyle": ":", "color": "grey", "label": "training rollouts, with exploration noise"}
KEPT = {"marker": "*", "linestyle": "", "markersize": 16, "color": "tab:orange", "label": "the policy kept"}


class TensorBoardLog:
    """Nothing is written until there is something to log.

    `SummaryWriter` would queue the events, and a run that is killed would lose them and leak the queue's semaphores.
    """

    def __init__(self) -> None:
        self._logged = 0
        self._writer: EventsWriter | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None

    def __call__(self, run: Run, folder: Path) -> bool:
        """Log the validations that are new, and say whether there were any."""
        fresh = run.curve[max(self._logged, run.restored) :]
        self._logged = len(run.curve)
        for point in fresh:
            self._writer = self._writer or _new_event_file(folder)
            scalars = dict(point.metrics)
            if point.score.episodes:
                scalars[f"validation_{run.measure}"] = point.score.rate
            if point.mean_return is not None:
                scalars["validation_return"] = point.mean_return
            step = point.env_steps or point.updates
            for name, value in scalars.items():
                self._writer.write_event(Event(wall_time=time.time(), step=step, summary=scalar(name, value)))
            self._writer.flush()
        return bool(fresh)


def _new_event_file(folder: Path) -> EventsWriter:
    """tensorboardX names a file by the second and truncates one of that name. TensorBoard reads them in name order."""
    folder.mkdir(parents=True, exist_ok=True)
    return EventsWriter(str(folder / "events"), filename_suffix=f".{time.time_ns()}")


def write_record(run: Run, folder: RunFolder, result: dict[str, Any] | None = None) -> None:
    """The policy's provenance and the curve so far. A run that has ended has a `result`: what `--json` prints."""
    curve = [
        {
            "seconds": point.seconds,
            "env_steps": point.env_steps,
            "updates": point.updates,
            "episodes": point.score.episodes,
            "successes": point.score.successes,
            "mean_return": point.mean_return,
            "metrics": point.metrics,
        }
        for point in run.curve
    ]
    record = describe_task(run.policy.spec) | run.policy.provenance
    folder.write_record(record | {"chosen_by": run.measure, "curve": curve, "best": run.best, "result": result})


def draw_curve(run: Run, path: Path) -> None:
    """What the policy was chosen by where it can be validated, and the loss where it learned offline."""
    from matplotlib.figure import Figure

    offline = run.curve[-1].env_steps == 0
    panels = []
    if run.measure in ("success", "detected"):
        panels.append(_draw_success)
    elif run.measure == "return" or not offline:
        panels.append(_draw_return)
    if offline:
        panels.append(_draw_loss)
    figure = Figure(figsize=(6.5 if len(panels) == 1 else 10, 4), dpi=110, layout="constrained")
    for draw, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        draw(run, axes)
        axes.set(xlabel="seconds", xlim=(0, None))
        axes.grid(alpha=0.3)
    figure.suptitle(f"{run.policy.provenance.get('method')} on {run.policy.spec.name}", parse_math=False)
    with staged(path, overwrite=True) as draft:
        figure.savefig(draft, format=path.suffix[1:] or "png")


def _metric(run: Run, name: str, scale: float = 1.0) -> tuple[list[float], list[float]]:
    points = [point for point in run.curve if name in point.metrics]
    return [point.seconds for point in points], [scale * point.metrics[name] for point in points]


def _draw_success(run: Run, axes: "Axes") -> None:
    seconds = [point.seconds for point in run.curve]
    rates = [100 * point.score.rate for point in run.curve]
    low, high = 100 * np.array([point.score.interval for point in run.curve]).T
    axes.fill_between(seconds, low, high, alpha=0.2, linewidth=0)
    axes.plot(seconds, rates, "o-", label="validation, with its 95% interval")
    if run.curve[-1].env_steps:
        axes.plot(*_metric(run, "rollout_success", 100), **ROLLOUTS)  # type: ignore[arg-type]
    axes.plot(seconds[run.best], rates[run.best], **KEPT)  # type: ignore[arg-type]
    label = "success, as the learned reward judges it (%)" if run.measure == "detected" else "success (%)"
    axes.set(ylabel=label, ylim=(-3, 105))
    axes.legend()


def _draw_return(run: Run, axes: "Axes") -> None:
    if run.curve[-1].env_steps:
        axes.plot(*_metric(run, "rollout_return"), **ROLLOUTS)  # type: ignore[arg-type]
    if run.measure == "return":
        seconds, returns = np.array([(point.seconds, point.mean_return) for point in run.curve]).T
        axes.plot(seconds, returns, "o-", label="validation")
        axes.plot(seconds[run.best], returns[run.best], **KEPT)  # type: ignore[arg-type]
    axes.set(ylabel="return, on a scale that changes" if run.measure == "latest" else "return")
    axes.legend()


def _draw_loss(run: Run, axes: "Axes") -> None:
    seconds, losses = _metric(run, "loss")
    axes.plot(seconds, losses, "o-")
    axes.set(ylabel="training loss", yscale="log" if min(losses, default=0) > 0 else "linear")
