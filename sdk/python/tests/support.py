import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from taskberth import TaskberthError

ROOT = Path(__file__).parents[3]
SHORT_LEASE = 4
# No wait comes near this unless its test has failed.
PATIENCE = 90
WAIT = f"{PATIENCE}s"
ONCE = {"max_attempts": 1}


def until(condition):
    """Asks until the answer is truthy, and gives it."""
    deadline = time.monotonic() + PATIENCE
    while not (answer := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.05)
    return answer


def until_state(task, state):
    until(lambda: task.describe().state == state)


def client_threads():
    """The threads that work for clients. A worker's requests have others."""
    names = ("taskberth-results", "taskberth-listener", "taskberth-submit", "taskberth-client")
    return {thread for thread in threading.enumerate() if thread.name in names}


def error_of(action, *args, **kwargs):
    with pytest.raises(TaskberthError) as caught:
        action(*args, **kwargs)
    return caught.value


def is_running(pid):
    """A process that has ended counts as gone even if nobody has collected it."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state != "" and not state.startswith("Z")


class Program:
    """A process in a group of its own, and the lines that it has printed."""

    def __init__(self, command, environment, cwd=None):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, cwd=cwd, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, start_new_session=True
        )
        self.lines = []
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        with self.process.stdout as lines:
            for line in lines:
                self.lines.append(line.decode().rstrip())

    def said(self, text):
        return [line for line in self.lines if text in line]

    def release(self):
        """Lets a handler go on that waits for a byte on standard input."""
        self.process.stdin.write(b"x")
        self.process.stdin.flush()

    def heartbeat_processes(self):
        listing = subprocess.run(["ps", "-A", "-ww", "-o", "pid=,ppid=,args="], capture_output=True, text=True)
        rows = [line.split(maxsplit=2) for line in listing.stdout.splitlines() if "standby_process" in line]
        return [int(pid) for pid, parent, _ in rows if parent == str(self.process.pid)]

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.process.stdin.close()
        print("\n".join(self.lines))
