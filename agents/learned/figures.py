"""The paper's figures of a fit. Feature names are users' text, so no label is read as mathematics."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, islice
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from nextopen.agents.learned.fit_format import Curve, FitRecord, GridMap
from nextopen.support.errors import AgentError

SIZE = (5.5, 3.4)  # inches
PICTURE_FORMATS = (".png", ".svg", ".pdf")
MAX_HEAT_MAPS = 6
MAX_VECTOR_CELLS = 500  # A heat map with more cells is drawn as pixels, which keeps an SVG small.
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


def movement_figures(fits: Sequence[FitRecord]) -> dict[str, Figure]:
    """For each feature, how the map has moved through one agent's fits, which are in order of time."""
    latest, figures = fits[-1], {}
    maps = {fit.end: fit.map for fit in fits if fit.map and latest.map and fit.map.shape == latest.map.shape}
    if latest.map is None or len(maps) < 2:
        return {}
    dates, values = list(maps), np.array([np.reshape(grid.log_map, grid.shape) for grid in maps.values()])
    bounds = np.array([*dates, dates[-1] + (dates[-1] - dates[-2])], "datetime64[D]")  # A map holds until the next.
    for place, feature in enumerate(latest.features):
        figure = figures[f"How the map of {feature} has moved"] = Figure(SIZE, layout="constrained")
        axes, others = figure.subplots(), tuple(axis for axis in range(1, values.ndim) if axis != place + 1)
        _draw_cells(axes, bounds, values.mean(axis=others).T, is_mean=bool(others))
        _label_cells(axes.yaxis, feature, latest.map.centres[place])
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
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
    axes.set_ylabel("log f, standardised" if fit.exposure else "log f, less its mean")
    axes.legend(frameon=False, fontsize="small")


def _heat_map(fit: FitRecord, grid: GridMap, x: int, y: int, axes: Axes) -> None:
    others = tuple(axis for axis in range(len(fit.features)) if axis not in (x, y))
    values = np.reshape(grid.log_map, grid.shape).mean(axis=others).T
    _draw_cells(axes, np.arange(values.shape[1] + 1), values, is_mean=bool(others))
    _label_cells(axes.xaxis, fit.features[x], grid.centres[x])
    _label_cells(axes.yaxis, fit.features[y], grid.centres[y])


def _draw_cells(axes: Axes, x_bounds: np.ndarray, values: np.ndarray, is_mean: bool) -> None:
    limit = abs(values).max() or 1.0
    mesh = axes.pcolormesh(x_bounds, np.arange(len(values) + 1), values, cmap="RdBu_r", vmin=-limit, vmax=limit)
    mesh.set_rasterized(values.size > MAX_VECTOR_CELLS)
    axes.figure.colorbar(mesh, ax=axes, label="log f" + ", mean over other features" * is_mean)


def _label_cells(axis: Axis, feature: str, centres: list[float]) -> None:
    ticks = np.unique(np.linspace(0, len(centres) - 1, 6).round().astype(int))
    axis.set_ticks(ticks + 0.5, [f"{centres[tick]:.3g}" for tick in ticks])
    axis.set_label_text(f"{_label(feature)}, in cells of equal count", parse_math=False)


def _label(feature: str) -> str:
    return "log market weight" if feature == "cap" else feature
