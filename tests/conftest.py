import gc
import os
from contextlib import closing
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def real_data():
    """The folder of real market data, which may not be redistributed and so is not in the repository."""
    folder = Path(os.environ.get("NEXTOPEN_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real market data: set NEXTOPEN_TEST_DATA to its folder")
    return folder


@pytest.fixture
def without_workers(monkeypatch):
    """`paper.run` does its tasks in this process, which is twice as quick. It is for tests of the books alone."""

    def run_tasks(work, tasks, time_limit, progress):
        with closing(work):
            while tasks:
                task = tasks.popleft()
                yield task, work.do(task, lambda done, total: None)

    monkeypatch.setattr("nextopen.paper.booking.run_tasks", run_tasks)


def pytest_collection_finish():
    gc.freeze()  # The libraries that are loaded by now stay, so no collection need look through them.
