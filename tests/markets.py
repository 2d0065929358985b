"""Small hand-made markets, a scripted agent, and ways to cut and reorder a dataset."""

from dataclasses import fields, replace

import numpy as np

import nextopen
from nextopen.market.dataset import About, ActionTable, BarTable, CharacteristicTable, Dataset, MemberTable, Text

VIEWS = ("equity", "fills", "positions", "cash_flows", "share_flows", "notices")


def date(day):
    """Weekdays from Monday 2024-01-01."""
    return str(np.busday_offset("2024-01-01", day))


def market(prices, actions=(), members=None, volume=None, characteristics=None, opens=True):
    """`prices` maps each symbol to its days: a price, an (open, close) pair, or None for no bar.

    Actions are (day, symbol, kind, terms), members (symbol, first day in, first day out or None), and
    characteristics (day, symbol, values).
    """
    rows = [
        (date(day), symbol, *(bar if isinstance(bar, tuple) else (bar, bar)))
        for symbol, bars in prices.items()
        for day, bar in enumerate(bars)
        if bar is not None
    ]
    dates, symbols, open_prices, closes = zip(*rows, strict=True)
    bars = BarTable(
        np.array(dates, "M8[D]"),
        Text.of(symbols),
        np.array(open_prices, float) if opens else None,
        np.array(closes, float),
        volume=None if volume is None else np.full(len(rows), float(volume)),
    )
    events = [{"date": date(day), "symbol": symbol, "kind": kind, **terms} for day, symbol, kind, terms in actions]
    spells = members and MemberTable(
        Text.of(symbol for symbol, _, _ in members),
        np.array([date(start) for _, start, _ in members], "M8[D]"),
        np.array([end and date(end) for _, _, end in members], "M8[D]"),
    )
    table = characteristics and CharacteristicTable(
        np.array([date(day) for day, _, _ in characteristics], "M8[D]"),
        Text.of(symbol for _, symbol, _ in characteristics),
        {
            name: np.array([values.get(name) for _, _, values in characteristics], float)
            for name in {name for _, _, values in characteristics for name in values}
        },
    )
    return Dataset(bars, ActionTable.of(events), spells, table, About(calendar="24/5"))


class Script(nextopen.Agent):
    """Answers with `plan[day]`, and holds on other days."""

    plan: dict

    def on_close(self, day):
        return self.plan.get(day.history)


def play(data, plan, **settings):
    return nextopen.replay(data, {"run": Script(plan=plan)}, **settings)


def rows(frame, *columns):
    """As tuples, with money rounded far below a cent and dates as day numbers."""
    frame = (
        frame.assign(day=np.busday_count("2024-01-01", frame["date"].to_numpy("M8[D]"))) if "date" in frame else frame
    )
    return [
        tuple(round(value, 6) if isinstance(value, float) else value for value in row)
        for row in frame[list(columns)].itertuples(index=False)
    ]


def take(table, chosen):
    """Some rows of a table."""

    def pick(column):
        if isinstance(column, dict):
            return {name: pick(values) for name, values in column.items()}
        return column.take(chosen) if isinstance(column, Text) else column[chosen]

    columns = {field.name: getattr(table, field.name) for field in fields(table) if field.name != "origin"}
    return replace(table, **{name: pick(column) for name, column in columns.items() if column is not None})


def cut(dataset, last):
    """The dataset as it stood on the evening of `last`, when the next day's constituents were known."""
    last = np.datetime64(last)
    tables = {
        name: take(table, ~(table.date > last))
        for name in ("bars", "actions", "characteristics", "series")
        if (table := getattr(dataset, name)) is not None
    }
    if (members := dataset.members) is not None:
        later = dataset.bars.date[dataset.bars.date > last]
        tomorrow = later.min() if len(later) else last + np.timedelta64(7, "D")
        members = replace(members, end=np.where(members.end > tomorrow, np.datetime64("NaT", "D"), members.end))
        tables["members"] = take(members, members.start <= tomorrow)
    return replace(dataset, **tables)


def table(db, view, run, where="1"):
    """A run's rows in a view, without its name, in a fixed order."""
    frame = nextopen.sql(f"SELECT * FROM {view} WHERE run = ? AND {where}", [run], db).drop(columns="run")
    return frame.sort_values(list(frame.columns), ignore_index=True)
