"""The summary of some runs, as the terminal shows it."""

from __future__ import annotations

import math
import shutil
import sys

from nextopen.analysis.summary import for_display, remarks, summarise
from nextopen.cli.output import figure, printable, table_lines
from nextopen.results import Results

_COLUMNS = {
    "final_equity": ("Final equity", "{:,.2f}"),
    "yearly_return": ("Return/yr", "{:.2%}"),
    "before_costs": ("Before costs", "{:.2%}"),
    "volatility": ("Volatility", "{:.1%}"),
    "sharpe": ("Sharpe", "{:.2f}"),
    "max_drawdown": ("Drawdown", "{:.1%}"),
    "turnover": ("Turnover/yr", "{:,.1f}x"),
    "costs": ("Costs", "{:,.0f}"),
    "break_even_bps": ("Break-even bps", "{:,.1f}"),
    "largest_weight": ("Top weight", "{:.1%}"),
    "notices": ("Notices", "{:,}"),
}


def print_summary(results: Results) -> None:
    with results.store.frozen() as store:
        runs, rows = store.runs, summarise(store)
    booked = [run for run in runs if run.last_day]
    if booked:
        datasets = ", ".join(dict.fromkeys(run.dataset for run in runs))
        first, last = min(run.first_day for run in booked), max(run.last_day or "" for run in booked)
        print(f"{printable(datasets)}, {first} to {last}\n")
    header = ["Run", "Status", *(title for title, _ in _COLUMNS.values())]
    cells = [
        [row["run"], row["status"], *(figure(row.get(name), form) for name, (_, form) in _COLUMNS.items())]
        for row in map(for_display, rows)
    ]
    print("\n".join(_fitted(header, cells)))
    if said := remarks(runs, rows):
        print("", *map(printable, said), sep="\n")


def _fitted(header: list[str], cells: list[list[str]]) -> list[str]:
    """One table if the terminal is wide enough; otherwise its columns in several, each led by the run."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf

    def table(columns: list[int]) -> list[str]:
        return list(table_lines([header[k] for k in columns], [[row[k] for k in columns] for row in cells]))

    lines: list[str] = []
    columns = [0, 1]
    for column in range(2, len(header)):
        if len(table([*columns, column])[1]) > width:
            lines, columns = [*lines, *table(columns), ""], [0]
        columns.append(column)
    return lines + table(columns)


def exit_if_failed(results: Results) -> None:
    if failures := [printable(run.message or "") for run in results.store.runs if run.status == "failed"]:
        sys.exit("\n".join(f"Error: {message}" for message in failures))
