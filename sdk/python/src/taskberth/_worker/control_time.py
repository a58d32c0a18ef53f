import math
import time

# More than the control plane's own clocks differ by. A cutoff further ahead came from a jump of the local clock.
_PLAUSIBLE_LEAD_MS = 5000


def local_ms() -> float:
    """A clock that never jumps, and that all the processes of a machine share."""
    return time.monotonic() * 1000


class ControlTime:
    """The control plane's time in milliseconds, as bounds.

    Each answer was stamped between its request's sending and its own arrival, so a quick one narrows the bounds and a
    slow one does no harm.
    """

    def __init__(self) -> None:
        self.least_offset = -math.inf
        self._most_offset = math.inf
        self._cutoff = 0.0

    def observe(self, now: float, sent_at: float) -> None:
        """Takes the `now` of an answer that has just arrived. `sent_at` is from `time.monotonic`."""
        least, most = now - local_ms(), now - sent_at * 1000
        self.least_offset = max(least, min(most, self.least_offset))
        self._most_offset = max(least, min(most, self._most_offset))
        self._cutoff = min(self._cutoff, self.earliest + _PLAUSIBLE_LEAD_MS)

    @property
    def earliest(self) -> float:
        return local_ms() + self.least_offset

    @property
    def latest(self) -> float:
        return local_ms() + self._most_offset

    def cutoff(self) -> float:
        """Like `earliest`, but it never runs backwards, so a delivery that a heartbeat has disowned stays disowned."""
        self._cutoff = max(self._cutoff, self.earliest)
        return self._cutoff

    def seconds_until(self, moment: float) -> float:
        return (moment - self.earliest) / 1000
