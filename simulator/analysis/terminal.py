"""The summary of some runs, as a terminal shows it."""

from __future__ import annotations

from nextopen.analysis.summary import for_display, remarks, summarise
from nextopen.storage.stores import Store
from nextopen.support.text import figure, fitted_lines, printable

_COLUMNS = {
    "final_equity": ("Final equity", "{:,.2f}"),
    "yearly_return": ("Return/yr", "{:.2%}"),
    "volatility": ("Volatility", "{:.1%}"),
    "sharpe": ("Sharpe", "{:.2f}"),
    "max_drawdown": ("Drawdown", "{:.1%}"),
    "before_costs": ("Before costs", "{:.2%}"),
    "turnover": ("Turnover/yr", "{:,.1f}x"),
    "costs": ("Costs", "{:,.0f}"),
    "break_even_bps": ("Break-even bps", "{:,.1f}"),
}


def summary_text(store: Store) -> str:
    runs, rows = store.runs, summarise(store)
    lines = []
    if booked := [run for run in runs if run.last_day]:
        datasets = ", ".join(dict.fromkeys(run.dataset for run in runs))
        first, last = min(run.first_day for run in booked), max(run.last_day or "" for run in booked)
        lines += [f"{printable(datasets)}, {first} to {last}", ""]
    table = {"Run": [row["run"] for row in rows], "Status": [row["status"] for row in rows]}
    if set(table["Status"]) == {"finished"}:
        del table["Status"]
    for name, (title, form) in _COLUMNS.items():
        table[title] = [figure(row.get(name), form) for row in map(for_display, rows)]
    lines += fitted_lines(list(table), list(zip(*table.values(), strict=True)))
    said = remarks(runs, rows)
    if notices := sum(row["notices"] for row in rows):
        said.append(f"The view `notices` has {notices:,} about missed trades and what was assumed.")
    return "\n".join([*lines, "", *map(printable, said)] if said else lines)
