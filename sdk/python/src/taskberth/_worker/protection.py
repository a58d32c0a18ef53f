"""Keeps an ECS task from being scaled in while its worker is busy."""

import asyncio
import json
import math
import os
import time
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from .._durations import backoff
from .logs import log
from .threads import Threads

_RENEW_AFTER = 600.0
# ECS throttles these requests, so a stream of short tasks must not make two for each.
_RELEASE_AFTER = 5.0
# The longest that a handler, or a worker that is stopping, waits for the agent.
_PATIENCE = 1.0
_REQUEST_TIMEOUT = 10.0
_LONGEST_BACKOFF = 120.0
# How long a refusal is passed on. A worker that stays busy has asked again by then.
_SURPLUS = _LONGEST_BACKOFF + 30
# The most that ECS grants.
_LONGEST_MINUTES = 2880


class _SurplusError(OSError):
    """ECS refused because the service has more protected tasks than it wants."""


class ScaleInProtection:
    """It does nothing unless `scaleFleet` has asked for it, through the environment.

    Each request covers the longest timeout among the runs, so an attempt stays covered if a held GIL stops a renewal.
    """

    def __init__(self, threads: Threads) -> None:
        is_wanted = os.environ.get("TASKBERTH_ECS_PROTECTION") == "true"
        self._agent = os.environ.get("ECS_AGENT_URI", "") if is_wanted else ""
        self.fleet = (self._agent and os.environ.get("TASKBERTH_ECS_FLEET")) or None
        """The name that the workers of this ECS service share, if they have been given one."""
        self._threads = threads
        self._holds: list[int] = []
        # The minutes of the last request. They are zero once ECS is known to have released the task.
        self._asked = 0
        self._renew_at = self._release_at = self._surplus_until = 0.0
        self._failures = 0
        self._is_leaving = False
        self._changed = asyncio.Event()
        self._settled = asyncio.Event()

    @property
    def has_surplus(self) -> bool:
        """Whether ECS has lately said that the fleet has more protected tasks than it wants."""
        return self.fleet is not None and time.monotonic() < self._surplus_until

    @asynccontextmanager
    async def holding(self, timeout: float) -> AsyncIterator[None]:
        """Protects the task for an attempt that may take `timeout` seconds."""
        minutes = min(_LONGEST_MINUTES, math.ceil((timeout + 2 * _RENEW_AFTER) / 60))
        self._holds.append(minutes)
        try:
            # A handler that holds the GIL would keep the request from leaving.
            await self._reconsider()
            yield
        finally:
            self._holds.remove(minutes)
            self._release_at = time.monotonic() + _RELEASE_AFTER
            self._changed.set()

    async def leave(self) -> None:
        self._is_leaving, self._release_at = True, 0
        await self._reconsider()

    async def keep(self) -> None:
        """Makes each request when it is due. They go one at a time, so that a slow release undoes no protection."""
        while self._agent:
            minutes = 0 if self._is_leaving else max(self._holds, default=0)
            wait = self._due_at(minutes) - time.monotonic()
            if wait <= 0:
                await self._ask(minutes)
                continue
            self._settled.set()
            self._changed.clear()
            await _wait_for(self._changed, min(wait, _RENEW_AFTER))

    async def _reconsider(self) -> None:
        if self._agent:
            self._settled.clear()
            self._changed.set()
            await _wait_for(self._settled, _PATIENCE)

    def _due_at(self, minutes: int) -> float:
        if minutes == 0:
            return self._release_at if self._asked else math.inf
        return 0 if minutes > self._asked else self._renew_at

    async def _ask(self, minutes: int) -> None:
        try:
            await self._threads.run(partial(_set_protection, self._agent, minutes))
        except Exception as error:
            action = "protect this worker from scale-in" if minutes else "release this worker's protection"
            log.warning("SCALE_IN_PROTECTION_FAILED: ECS did not %s (%.500s). It will be asked again.", action, error)
            if isinstance(error, _SurplusError):
                self._surplus_until = time.monotonic() + _SURPLUS
            self._failures += 1
            self._renew_at = time.monotonic() + 1 + backoff(self._failures, _LONGEST_BACKOFF)
            self._release_at = max(self._release_at, self._renew_at)
            # A request that failed may have taken effect. A release that failed must not hold up a protection.
            self._asked = minutes or 1
        else:
            self._asked, self._failures = minutes, 0
            if minutes:
                self._surplus_until = 0
            self._renew_at = time.monotonic() + _RENEW_AFTER


async def _wait_for(event: asyncio.Event, longest: float) -> None:
    timer = asyncio.get_running_loop().call_later(longest, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()


def _set_protection(agent: str, minutes: int) -> None:
    """Zero minutes releases the task."""
    state = {"ProtectionEnabled": True, "ExpiresInMinutes": minutes} if minutes else {"ProtectionEnabled": False}
    url, headers = f"{agent}/task-protection/v1/state", {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(state).encode(), headers, method="PUT")
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(request, timeout=_REQUEST_TIMEOUT) as response:
        answer = json.load(response)
    if (answer.get("failure") or {}).get("Reason") == "DEPLOYMENT_BLOCKED":
        raise _SurplusError(json.dumps(answer))
    # The agent gives a failure with status 200, so only a `protection` means that the request took effect.
    if (answer.get("protection") or {}).get("ProtectionEnabled") != state["ProtectionEnabled"]:
        raise OSError(json.dumps(answer))
