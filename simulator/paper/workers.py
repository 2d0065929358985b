"""Run tasks in worker processes, so that one that hangs or crashes holds up no other.

One worker takes the tasks in turn, as that is quickest. Another starts only when every worker has gone quiet.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, Protocol, TypeVar

from nextopen.arguments import Progress
from nextopen.support.processes import CONTEXT, become_worker

QUIET_SECONDS = 2.0
MOST_WORKERS = 16
Task = TypeVar("Task")


class Work(Protocol):
    """What a worker does. Each worker has its own copy."""

    def do(self, task: Any, progress: Progress) -> Any: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class Lost:
    """The result of a task whose worker had to be killed, or died."""

    timed_out: bool
    exit_code: int | None


class _Worker(Generic[Task]):
    """One process, and the task that it is busy with."""

    def __init__(self, work: Work) -> None:
        self.pipe, theirs = CONTEXT.Pipe()
        self.process = CONTEXT.Process(target=_serve, args=(work, theirs))  # type: ignore[attr-defined]
        self.process.start()
        theirs.close()
        self.task: Task | None = None
        self.heard_at = time.monotonic()

    def end(self, seconds: float = 0.0) -> None:
        """Ask it to finish, and kill it if it has not done so in time."""
        with suppress(OSError):
            self.pipe.send(None)
        self.process.join(seconds)
        self.process.kill()
        self.process.join()
        self.pipe.close()


def run_tasks(
    work: Work, tasks: deque[Task], time_limit: float, progress: Progress | None
) -> Iterator[tuple[Task, Any]]:
    """Yield each task with its result, or with `Lost`. The caller may add tasks meanwhile.

    A task has `time_limit` seconds from its start, and again from each report of progress. An exception that escapes
    a task is raised here.
    """
    workers: list[_Worker[Task]] = []
    try:
        while tasks or any(worker.task for worker in workers):
            _hand_out(work, tasks, workers)
            busy = [worker for worker in workers if worker.task]
            wait([part for worker in busy for part in (worker.pipe, worker.process.sentinel)], QUIET_SECONDS / 10)
            for worker in busy:
                task = worker.task
                assert task is not None
                kind, content = _message(worker, time_limit)
                if kind == "progress" and progress:
                    progress(*content)
                elif kind == "error":
                    raise content
                elif kind in ("result", "lost"):
                    worker.task = None
                    if kind == "lost":
                        workers.remove(worker)
                    yield task, content
    finally:
        for worker in workers:
            worker.end(0.0 if worker.task else 10.0)


def _hand_out(work: Work, tasks: deque[Task], workers: list[_Worker[Task]]) -> None:
    while tasks:
        worker = next((worker for worker in workers if worker.task is None), None)
        if worker is None:
            if len(workers) == MOST_WORKERS or any(time.monotonic() - w.heard_at < QUIET_SECONDS for w in workers):
                return
            workers.append(worker := _Worker(work))
        worker.task, worker.heard_at = tasks.popleft(), time.monotonic()
        with suppress(OSError):  # If it has died, that is noticed next.
            worker.pipe.send(worker.task)


def _message(worker: _Worker[Task], time_limit: float) -> tuple[str, Any]:
    is_alive = worker.process.is_alive()
    try:
        if worker.pipe.poll():
            worker.heard_at = time.monotonic()
            return worker.pipe.recv()
    except (EOFError, OSError):
        worker.process.join(1.0)
        is_alive = False
    if is_alive and time.monotonic() - worker.heard_at < time_limit:
        return "nothing", None
    worker.end()
    return "lost", Lost(is_alive, worker.process.exitcode)


def _serve(work: Work, pipe: Connection) -> None:
    become_worker()
    with closing(work):
        while (task := pipe.recv()) is not None:
            try:
                pipe.send(("result", work.do(task, lambda *done: pipe.send(("progress", done)))))
            except Exception as error:
                pipe.send(("error", error))
