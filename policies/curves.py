"""A run's progress on disk: a picture of its curve, and TensorBoard's logs."""

from pathlib import Path
from typing import Self

from torch.utils.tensorboard import SummaryWriter

from demoforge.policies.supervisor import Run


class TensorBoardLog:
    """Nothing is written until there is something to log."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._logged = folder, 0
        self._writer: SummaryWriter | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()

    def __call__(self, run: Run) -> bool:
        """Log the validations that are new, and say whether there were any."""
        fresh, self._logged = run.curve[max(self._logged, run.restored) :], len(run.curve)
        for point in fresh:
            self._writer = self._writer or SummaryWriter(str(self._folder))
            for name, value in {"validation_success": point.score.rate, **point.metrics}.items():
                self._writer.add_scalar(name, value, point.env_steps or point.updates)
            self._writer.flush()
        return bool(fresh)


def draw_curve(run: Run, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), dpi=110, layout="constrained")
    axes, curve, best = figure.subplots(), run.curve, run.curve[run.best]
    seconds = [point.seconds for point in curve]
    low, high = zip(*((100 * end for end in point.score.interval) for point in curve), strict=True)
    axes.fill_between(seconds, low, high, alpha=0.2, linewidth=0)
    axes.plot(seconds, [100 * point.score.rate for point in curve], "o-", label="validation, with its 95% interval")
    if practice := [(p.seconds, 100 * p.metrics["practice_success"]) for p in curve if "practice_success" in p.metrics]:
        axes.plot(*zip(*practice, strict=True), ":", color="grey", label="practice, with exploration noise")
    axes.plot(
        best.seconds, 100 * best.score.rate, "*", markersize=16, color="tab:orange", label="the policy that was kept"
    )
    axes.set(xlabel="seconds", ylabel="success (%)", ylim=(-3, 105), xlim=(0, None))
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(loc="best")
    figure.savefig(path)
