"""What every worker process needs."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time

# A forked worker starts at once, with its parent's libraries loaded. Forking is only safe on Linux.
CONTEXT = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG in prctl(2)


def exit_with_parent() -> None:
    """Call this first in a worker, so that it cannot outlive a parent that is killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    if sys.platform == "linux":  # The kernel ends even a worker that is stuck in compiled code.
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)

    def watch() -> None:
        if parent.sentinel is None:  # loky gives its workers none, except on Windows.
            while os.getppid() == parent.pid:
                time.sleep(0.2)
        else:
            parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
