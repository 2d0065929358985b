"""Kill `paper run` at random moments, run two at once and fill the disk; the books must still equal a replay's.

The disk is filled by a limit on file size or, with --small-disk, by a ballast file on a real small file system.
"""

from __future__ import annotations

import argparse
import itertools
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

import nextopen
from nextopen import paper
from nextopen.market.dataset import Dataset
from nextopen.storage.reader import reading

AGENTS = {
    "plain": "equal",
    "small": "dwp:p=-1",
    "slow": "market:speed=0.1",
    "random": "thompson:agents=equal+hold+market",
}
VIEWS = ("equity", "fills", "cash_flows", "share_flows", "positions", "pnl", "signals", "notices")
DAYS_A_KILL = 25  # more than a run can book before it is killed, so that there is always work left


def run(db: Path, *options: str, size_limit: int = resource.RLIM_INFINITY) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-m", "nextopen", "paper", "run", "--db", db, *options],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
    )


def ask(db: Path, query: str) -> list[tuple]:
    with reading(db) as connection:
        return connection.execute(query).fetchall()


def days_booked(db: Path) -> int:
    return ask(db, "SELECT count(*) FROM decisions")[0][0]


def kill(db: Path, rng: random.Random, copies: int) -> str:
    """Most kills wait until days are being booked: one during start-up proves little."""
    [(furthest_behind,)] = ask(db, "SELECT run FROM runs ORDER BY last_day LIMIT 1")
    before, processes = days_booked(db), [run(db, furthest_behind) for _ in range(copies)]
    if while_booking := rng.random() < 0.85:
        while days_booked(db) == before and processes[0].poll() is None:
            time.sleep(0.002)
    time.sleep(rng.uniform(0, 0.03 if while_booking else 0.8))
    alive = processes[0].poll() is None
    for process in processes:
        process.kill()
        process.communicate()
    if not alive:
        return "ended before the kill"
    return "killed while booking" if days_booked(db) > before else "killed while starting"


def kill_correction(db: Path, data: Path, dataset: Dataset, rng: random.Random, seconds: float) -> str:
    """Change the second day's opens, and kill the run while it works the accounts out again."""
    early = dataset.bars.date == np.unique(dataset.bars.date)[1]
    opens = dataset.bars.open * np.where(early, rng.uniform(0.9, 1.1), 1)
    nextopen.write_dataset(replace(dataset, bars=replace(dataset.bars, open=opens)), data)
    newest = "SELECT coalesce(max(id), 0) FROM revision_rows"
    before, process = ask(db, newest), run(db)
    while ask(db, newest) == before and process.poll() is None:
        time.sleep(0.002)
    time.sleep(rng.uniform(0, seconds))
    process.kill()
    process.communicate()
    torn = """SELECT run FROM runs JOIN equity USING (run) WHERE date = last_day AND (
                  abs(equity - 1e6 - (SELECT total(pnl) FROM pnl WHERE pnl.run = runs.run)) > 1e-3
                  OR last_day != (SELECT max(date) FROM decisions WHERE decisions.run = runs.run))"""
    if ask(db, torn) or ask(db, "SELECT count(*) FROM equity") != [(days_booked(db),)]:
        sys.exit("A killed correction left an account half done.")
    is_behind = ask(db, f"SELECT 1 FROM accounts WHERE revision_seen < ({newest})")
    return "killed while correcting" if is_behind else "corrected before the kill"


def fill_disk(db: Path, rng: random.Random, real: bool) -> str:
    room, ballast = rng.randrange(100_000, 1_500_000), db.with_name("ballast")
    if real:
        with ballast.open("wb", buffering=0) as file:
            with suppress(OSError):
                while True:
                    file.write(bytes(65536))
            file.truncate(max(file.tell() - room, 0))
    process = run(db, size_limit=resource.RLIM_INFINITY if real else room)
    message = process.communicate()[1]
    ballast.unlink(missing_ok=True)
    if process.returncode != 1 or "disk" not in message or "Traceback" in message:
        sys.exit(f"A full disk ended with code {process.returncode} and said: {message}")
    return "disk full"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-disk", type=Path, help="a folder on a file system of about 200 MB")
    options = parser.parse_args()
    rng, tally = random.Random(options.seed), Counter[str]()
    with tempfile.TemporaryDirectory(dir=options.small_disk) as folder:
        db = Path(folder) / "paper.db"
        dataset, in_corrections = nextopen.synthetic(12, 200 + DAYS_A_KILL * options.kills), options.kills // 4
        data = nextopen.write_dataset(dataset, Path(folder) / "data")
        for name, agent in AGENTS.items():
            paper.start(name, data, agent, start="2000-01-03", db=db)
        for count in itertools.count():
            if tally["killed while booking"] + tally["killed while starting"] == options.kills - in_corrections:
                break
            if tally["ended before the kill"] > options.kills:
                sys.exit("The accounts ran out of days.")
            if count % 20 == 1:
                tally[fill_disk(db, rng, real=bool(options.small_disk))] += 1
            tally[kill(db, rng, copies=2 if count % 4 == 0 else 1)] += 1
        if [process.wait() for process in [run(db), run(db)]] != [0, 0]:
            sys.exit("Two runs at once did not both succeed.")
        while tally["killed while correcting"] < in_corrections:
            tally[kill_correction(db, data, dataset, rng, seconds=0.01 * options.kills)] += 1
        nextopen.write_dataset(dataset, data)
        paper.run(db=db)

        nextopen.replay(data, AGENTS, name="replay", db=db)
        for name in AGENTS:
            for view in VIEWS:
                ours, replayed = (
                    Counter(row[1:] for row in ask(db, f"SELECT * FROM {view} WHERE run = '{run_name}'"))
                    for run_name in (name, f"replay/{name}")
                )
                if ours != replayed:
                    sys.exit(
                        f"{name}, {view}: {(replayed - ours).total()} rows lost, {(ours - replayed).total()} extra"
                    )
                tally["rows equal to a replay's"] += ours.total()
        if ask(db, "SELECT sum(days_booked) FROM jobs") != [(days_booked(db) - len(AGENTS),)]:
            sys.exit("The jobs do not add up to the days booked.")
        if (integrity := ask(db, "PRAGMA integrity_check")) != [("ok",)]:
            sys.exit(f"The database is damaged: {integrity}")
    print(*(f"{what}: {count:,}" for what, count in tally.items()), "integrity_check: ok", sep="\n")


if __name__ == "__main__":
    main()
