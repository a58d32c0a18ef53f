"""The times of a client's reads, in seconds."""

SLOW_GAP = 15.0
"""Between two reads of a task whose news is pushed. Such a read only makes up for a lost message."""
READ_TIMEOUT = 10.0
LAST_READ = 1.0
"""What a wait whose time is up still allows for its last read."""


def next_gap(gap: float) -> float:
    """Without pushes, the time between two reads grows for as long as they find nothing."""
    return min(1.0, max(0.02, gap * 1.5))
