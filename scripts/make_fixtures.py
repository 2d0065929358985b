"""Write a dataset, a fit and a database in today's formats, for every later release to open.

python scripts/make_fixtures.py tests/fixtures/v2
"""

from __future__ import annotations

import contextlib
import json
import shutil
import sqlite3
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import nextopen
from nextopen import paper

META = "thompson:agents=equal+hold+(ucb1:window=20,long_only=true,speed=0.1)"
LEARNED = "gp:min_history=40,cells=4,chains=16,draws=20,objective=sharpe"
SAVER = "equal:rebalance=weekly,speed=auto,stop_loss=0.2"
MONEY = {"cash": 5000, "holdings": {"AAA": 100}, "deposits": "500/weekly", "cash_rate": "bill", "min_fee": 1}
START, BOOKED_TO, DB = "2000-04-03", "2000-05-01", "runs.db"


def write_runs() -> None:
    """Into the current folder."""
    data = nextopen.synthetic(8, 110, seed=1)
    nextopen.write_dataset(data, "dataset")
    nextopen.fit("dataset", LEARNED, end="2000-03-31").save("fit.json")
    nextopen.replay("dataset", {"meta": META, "fitted": "gp:file=fit.json"}, start=START, db=DB)
    nextopen.sweep("dataset", "dwp", {"p": [-1, 1]}, name="grid", start=START, db=DB, jobs=1)
    for name, agent in (("paper meta", META), ("paper learned", LEARNED)):
        paper.start(name, "dataset", agent, start=START, db=DB)

    # This account first follows a feed whose closes are 1% too high on one day, and so gets a correction.
    error = np.where(data.bars.date == np.datetime64("2000-04-12"), 1.01, 1.0)
    misprinted = replace(data.bars, close=data.bars.close * error, high=data.bars.high * error)
    nextopen.write_dataset(replace(data, bars=misprinted), "misprinted")
    paper.start("paper saver", "misprinted", SAVER, start=START, db=DB, **MONEY)
    paper.deposit("paper saver", 2000, date="2000-04-06", db=DB)
    paper.run(until="2000-04-12", db=DB)
    paper.edit("paper saver", data="dataset", db=DB)
    paper.run(until=BOOKED_TO, db=DB)
    paper.deposit("paper saver", -1500, date="2000-05-10", db=DB)  # This one is left for a later release to book.
    Path("fills.csv").write_text("date,symbol,quantity,price\n2000-04-04,AAB,10,50\n")
    paper.fills("paper saver", "fills.csv", db=DB)


def hide_folder(connection: sqlite3.Connection, folder: Path) -> None:
    """Put a made-up folder in every stored path. It is as long as the real one, since some blobs record lengths."""
    real = str(folder)
    made_up = "/project".ljust(len(real.encode()), "_")

    def hidden(value: object) -> object:
        if isinstance(value, bytes):
            return value.replace(real.encode(), made_up.encode())
        return value.replace(real, made_up) if isinstance(value, str) else value

    connection.create_function("hidden", 1, hidden)
    columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    for table, column in connection.execute(columns).fetchall():
        connection.execute(f'UPDATE {table} SET "{column}" = hidden("{column}") WHERE instr("{column}", ?)', [real])


def main(out: Path) -> None:
    out.mkdir(parents=True)  # This fails if it exists, so that no released format's files are replaced.
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        with contextlib.chdir(folder):
            write_runs()
        with contextlib.closing(sqlite3.connect(folder / DB, isolation_level=None)) as connection:
            hide_folder(connection, folder)
            # Most tables have only a few rows, so small pages make a much smaller file.
            connection.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM")
            connection.execute("PRAGMA journal_mode = WAL")
            views = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'view'")]
            counts = {view: connection.execute(f"SELECT count(*) FROM {view}").fetchone()[0] for view in views}
        shutil.copytree(folder / "dataset", out / "dataset")
        for name in (DB, "fit.json"):
            shutil.copy(folder / name, out)
    (out / "rows.json").write_text(json.dumps(counts, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
