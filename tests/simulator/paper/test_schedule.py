"""The real APScheduler, on an injected clock."""

import datetime
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

import nextopen
from nextopen import paper
from nextopen.paper.scheduling import Scheduler


class World:
    """A clock, a feed that has every weekday but the holidays, and an account under a running scheduler."""

    def __init__(self, opened, holidays=(), calendar="XNYS"):
        self.now, self.holidays, self.attempts = moment(opened), holidays, []
        self.first, self.ticks = self.now.date(), threading.Semaphore(0)
        Path("data").mkdir()
        Path("data/dataset.toml").write_text(f'format = 1\ncalendar = "{calendar}"\n')
        self.publish(self.first + datetime.timedelta(days=14))
        paper.start("a", "data", "equal", clock=lambda: self.now)

    def publish(self, last):
        days = [day for day in pd.bdate_range(self.first, last).strftime("%Y-%m-%d") if day not in self.holidays]
        Path("data/bars.csv").write_text("date,symbol,open,close\n" + "".join(f"{day},A,1,1\n" for day in days))

    @contextmanager
    def scheduled(self, **options):
        world = self

        class Counted(Scheduler):
            def tick(self):
                super().tick()
                world.ticks.release()

        def work():
            self.attempts.append(f"{self.now:%d %H:%M}")
            paper.run(clock=lambda: self.now)

        schedule = Counted(clock=lambda: self.now, work=work, tick_seconds=0.002, **options)
        thread = threading.Thread(target=schedule.serve)
        thread.start()
        try:
            yield
        finally:
            schedule.stopping.set()
            thread.join()

    def jump(self, to):
        self.now = moment(to) if isinstance(to, str) else to
        while self.ticks.acquire(blocking=False):
            pass
        for _ in range(2):  # the first may have begun before the jump
            assert self.ticks.acquire(timeout=30)

    def live(self, until, minutes=30):
        while self.now < moment(until):
            self.jump(self.now + datetime.timedelta(minutes=minutes))

    def decisions(self):
        return nextopen.sql("SELECT date, substr(decided_at, 1, 16), late FROM decisions").to_numpy().tolist()[1:]


def moment(text):
    return datetime.datetime.fromisoformat(text + "Z")


@pytest.fixture(autouse=True)
def far_from_new_york(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "Australia/Sydney")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("opened", "until", "holidays", "runs"),
    [
        ("2024-11-26T22:00", "2024-11-30T12:00", ["2024-11-28"], ["2024-11-27T22:00", "2024-11-29T19:00"]),
        ("2025-03-06T22:00", "2025-03-11T02:00", [], ["2025-03-07T22:00", "2025-03-10T21:00"]),
        ("2025-10-30T21:00", "2025-11-04T02:00", [], ["2025-10-31T21:00", "2025-11-03T22:00"]),
    ],
    ids=["a holiday and a half day", "clocks go forward", "clocks go back"],
)
def test_one_run_an_hour_after_each_close(opened, until, holidays, runs):
    world = World(opened, holidays)
    with world.scheduled():
        world.live(until)
    assert world.decisions() == [[run[:10], run, 0] for run in runs]
    assert len(world.attempts) == len(runs)


def test_another_exchange():
    world = World("2025-03-03T18:00", calendar="XLON")
    with world.scheduled():
        world.live("2025-03-04T23:00")
    assert world.decisions() == [["2025-03-04", "2025-03-04T17:30", 0]]


def test_a_three_day_sleep_is_caught_up_at_once():
    world = World("2025-03-03T22:00")
    with world.scheduled():
        world.jump("2025-03-06T23:00")
    assert [(day[-2:], late) for day, _, late in world.decisions()] == [("04", 1), ("05", 1), ("06", 0)]
    assert world.attempts == ["06 23:00"]


def test_late_data_is_retried_with_back_off_and_the_users_commands_hear_of_it():
    world = World("2025-03-03T22:00")
    world.publish("2025-03-03")
    hook = 'echo "$NEXTOPEN_OUTCOME: $NEXTOPEN_SUMMARY" >> heard'
    with world.scheduled(on_success=hook, on_failure=hook):
        world.jump("2025-03-04T21:25")
        world.live("2025-03-05T02:00", minutes=5)
        world.publish("2025-03-04")
        world.live("2025-03-05T04:00", minutes=5)
    times = [attempt[3:] for attempt in world.attempts]
    assert times == ["22:00", "22:05", "22:15", "22:35", "23:15", "00:15", "01:15", "02:15"]
    failure, success = Path("heard").read_text().splitlines()
    assert failure.startswith("failure: a: waiting") and "no bars for 2025-03-04" in failure
    assert success == "success: a: booked; days booked: 1."


def test_the_command_books_in_a_child_process_and_stops_cleanly_on_a_signal():
    World("2025-03-03T22:00")
    command = [sys.executable, "-m", "nextopen", "paper", "schedule"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        first = process.stderr.readline()
        process.send_signal(signal.SIGTERM)
        assert "a: booked; days booked: 10" in first
        assert process.stderr.read().endswith("stopped\n")
    assert process.returncode == 0
