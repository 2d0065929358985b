"""The paper's figures of a fit. Feature names are users' text, so no label is read as mathematics."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import combinations, islice
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nextopen.agents.learned.fit_format import Curve, FitRecord, GridMap
from nextopen.support.errors import AgentError

SIZE = (5.5, 3.4)  # inches
PICTURE_FORMATS = (".png", ".svg", ".pdf")
MAX_HEAT_MAPS = 6
BLUE, ORANGE, GREY = "#2463a6", "#d9731a", "#777777"


def drawings(fit: FitRecord) -> dict[str, Callable[[Axes], None]]:
    """Each figure's title, and a function that draws it."""
    found: dict[str, Callable[[Axes], None]] = {}
    if fit.curve is not None:
        if fit.curve.histogram:
            found["Posterior of p"] = partial(_posterior_of_p, fit, fit.curve)
        found["Objective by p"] = partial(_objective_by_p, fit, fit.curve)
    elif fit.map is not None and len(fit.features) == 1:
        found[f"Learned map of {fit.features[0]}"] = partial(_band, fit, fit.map)
    elif fit.map is not None:
        for x, y in islice(combinations(range(len(fit.features)), 2), MAX_HEAT_MAPS):
            found[f"Learned map of {fit.features[x]} and {fit.features[y]}"] = partial(_heat_map, fit, fit.map, x, y)
    return found


def separate_figures(fit: FitRecord) -> dict[str, Figure]:
    figures = {}
    for title, draw in drawings(fit).items():
        figures[title] = Figure(SIZE, layout="constrained")
        draw(figures[title].subplots())
    return figures


def check_picture(path: Path) -> None:
    if path.suffix.lower() not in PICTURE_FORMATS:
        raise AgentError(f"{path}: a picture's name must end in {', '.join(PICTURE_FORMATS)}")
    if not path.parent.is_dir():
        raise AgentError(f"{path}: there is no folder {path.parent}")


def write_picture(fit: FitRecord, path: Path) -> Path:
    check_picture(path)
    panels = drawings(fit)
    columns, rows = min(len(panels), 2), (len(panels) + 1) // 2
    figure = Figure((SIZE[0] * columns, (SIZE[1] + 0.4) * rows), layout="constrained")
    for place, (title, draw) in enumerate(panels.items(), 1):
        draw(axes := figure.add_subplot(rows, columns, place))
        axes.set_title(f"{title}, {fit.start} to {fit.end}", fontsize="medium", parse_math=False)
    try:
        figure.savefig(path, dpi=150)
    except OSError as error:
        raise AgentError(f"{path}: {error.strerror}") from None
    return path


def _posterior_of_p(fit: FitRecord, curve: Curve, axes: Axes) -> None:
    centres = np.array(curve.bin_centres)
    axes.bar(centres, np.array(curve.histogram), centres[1] - centres[0], color=BLUE, alpha=0.45, label="Metropolis")
    axes.plot(centres, np.array(curve.quadrature), color=BLUE, label="quadrature")
    _finish_p(fit, axes, "density")


def _objective_by_p(fit: FitRecord, curve: Curve, axes: Axes) -> None:
    axes.plot(curve.p, np.array(curve.objective, float), color=BLUE)
    axes.axhline(0, color=GREY, linewidth=0.6)
    if fit.target_mean is not None:
        axes.axhline(fit.target_mean, color=GREY, linestyle=":", label=f"target, {fit.target_mean:.3g}")
    _finish_p(fit, axes, f"wealth above {fit.benchmark}" if fit.objective == "excess" else fit.objective)


def _finish_p(fit: FitRecord, axes: Axes, y_label: str) -> None:
    axes.axvline(fit.p or 0.0, color=ORANGE, linestyle="--", label=f"traded, p = {fit.p:.3g}")
    axes.set_xlabel("p")
    axes.set_ylabel(y_label, parse_math=False)
    axes.legend(frameon=False, fontsize="small")


def _band(fit: FitRecord, grid: GridMap, axes: Axes) -> None:
    x, mean, sd = (np.array(values) for values in (grid.centres[0], grid.log_map, grid.log_map_sd))
    axes.fill_between(x, mean - 2 * sd, mean + 2 * sd, color=BLUE, alpha=0.2, linewidth=0, label="± 2 sd")
    axes.plot(x, mean, color=BLUE, marker=".", label="posterior mean")
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.set_xlabel(_label(fit.features[0]), parse_math=False)
    axes.set_ylabel("log f, less its mean")
    axes.legend(frameon=False, fontsize="small")


def _heat_map(fit: FitRecord, grid: GridMap, x: int, y: int, axes: Axes) -> None:
    others = tuple(axis for axis in range(len(fit.features)) if axis not in (x, y))
    values = np.reshape(grid.log_map, grid.shape).mean(axis=others).T
    limit = abs(values).max() or 1.0
    mesh = axes.pcolormesh(values, cmap="RdBu_r", vmin=-limit, vmax=limit)
    axes.figure.colorbar(mesh, ax=axes, label="log f" + ", mean over other features" * bool(others))
    for axis, feature in ((axes.xaxis, x), (axes.yaxis, y)):
        ticks = np.unique(np.linspace(0, grid.shape[feature] - 1, 6).round().astype(int))
        axis.set_ticks(ticks + 0.5, [f"{grid.centres[feature][tick]:.3g}" for tick in ticks])
        axis.set_label_text(f"{_label(fit.features[feature])}, in cells of equal count", parse_math=False)


def _label(feature: str) -> str:
    return "log market weight" if feature == "cap" else feature
