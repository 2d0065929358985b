"""Write a dataset, a fit and a database in today's formats, for every later release to open.

python scripts/make_fixtures.py tests/fixtures/v2
"""

from __future__ import annotations

import contextlib
import json
import shutil
import sqlite3
import sys
from pathlib import Path

import nextopen
from nextopen import paper

META = "thompson:agents=equal+hold+(ucb1:window=20,long_only=true,speed=0.1)"
LEARNED = "gp:min_history=40,cells=4,chains=16,draws=20,objective=sharpe"


def main(folder: Path) -> None:
    folder.mkdir(parents=True)  # never over a released one
    with contextlib.chdir(folder):
        nextopen.write_dataset(nextopen.synthetic(8, 130, seed=1), "dataset")
        nextopen.fit("dataset", LEARNED, end="2000-03-31").save("fit.json")
        nextopen.replay("dataset", {"meta": META, "fitted": "gp:file=fit.json"}, start="2000-04-03", db="runs.db")
        nextopen.sweep("dataset", "dwp", {"p": [-1, 1]}, name="grid", db="runs.db")
        for name, agent in (("paper meta", META), ("paper learned", LEARNED)):
            paper.start(name, "dataset", agent, start="2000-04-03", db="runs.db")
        paper.run(until="2000-05-01", db="runs.db")
        with contextlib.closing(sqlite3.connect("runs.db", isolation_level=None)) as connection:
            # Paths become relative, so that the accounts go on wherever the folder is copied to.
            here = f"{Path.cwd()}/"
            for table, column in (("accounts", "source"), ("runs", "dataset"), ("sweeps", "definition")):
                connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, '')", [here])
            connection.execute("UPDATE accounts SET code = '{}'")
            connection.execute("VACUUM")
            views = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'view'")]
            counts = {view: connection.execute(f"SELECT count(*) FROM {view}").fetchone()[0] for view in views}
        shutil.rmtree("runs.db-locks")
        Path("rows.json").write_text(json.dumps(counts, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
