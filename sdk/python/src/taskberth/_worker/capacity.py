import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager


class Capacity:
    """The worker's own account of its slots and resource units.

    The control plane keeps within them too, but it cannot know of a handler that has outlived an earlier registration.
    """

    def __init__(self, slots: int) -> None:
        self.slots_in_use = 0
        self._slots = slots
        self._units_in_use: set[tuple[str, int]] = set()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def holding(self, resources: Mapping[str, Sequence[int]]) -> AsyncIterator[None]:
        """Waits until a slot and all of these units are free, and takes them together."""
        units = {(resource, number) for resource, numbers in resources.items() for number in numbers}
        while self.slots_in_use >= self._slots or units & self._units_in_use:
            self._freed.clear()
            await self._freed.wait()
        self.slots_in_use += 1
        self._units_in_use |= units
        try:
            yield
        finally:
            self.slots_in_use -= 1
            self._units_in_use -= units
            self._freed.set()
