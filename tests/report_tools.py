"""Reading a report without a browser, and the markets and agents that the reports' tests share."""

import csv
from html.parser import HTMLParser

from nextopen import Agent

HOSTILE = "=<script>window.hit=1</script>\"'><img src=x onerror=window.hit=1>&amp;$\\frac$"


class Page(HTMLParser):
    """A report's elements, its text and the cells of its tables' rows."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.rows, self._in_cell = [], "", [], False
        self.feed(html if isinstance(html, str) else html.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if self.lasttag in ("script", "style"):
            return
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data.strip()

    def count(self, tag):
        return sum(name == tag for name, _ in self.tags)

    def rows_of(self, first):
        return [row[1:] for row in self.rows if row[0] == first]


def market_of(folder, prices):
    """A dataset from {symbol: {date: price}}, which opens and closes at that price."""
    folder.mkdir()
    with (folder / "bars.csv").open("w", newline="") as file:
        rows = [(date, symbol, price, price) for symbol, days in prices.items() for date, price in days.items()]
        csv.writer(file).writerows([("date", "symbol", "open", "close"), *rows])
    return folder


class Once(Agent):
    weight: float = 1.0
    note: str = ""

    def on_close(self, day):
        if not day.weights.any():
            day.log("followed", self.note)
            return {day.symbols[0]: self.weight}
        day.log("followed", "other")
        day.log("systematic_arm", self.note)


class Broken(Agent):
    def on_close(self, day):
        raise ValueError(HOSTILE)


class Idle(Agent):
    def on_close(self, day):
        return None
