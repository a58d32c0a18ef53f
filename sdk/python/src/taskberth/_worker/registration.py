import asyncio
import time
from typing import Any

from .._payloads import without_none
from .._records import HealthProblem
from .control_time import ControlTime
from .host import Host
from .inbox import Inbox
from .logs import log
from .outcomes import Wire
from .reporter import Reporter
from .run import Run
from .threads import Tasks

# Longer than any assignment stays deliverable.
_EARLY_ABORT_MEMORY_MS = 15 * 60_000
_MOST_TOKENS = 4000
# For so many seconds after the grace period, a stopping worker goes on trying to report.
_LAST_REPORT = 5.0


class Registration:
    """A worker's life under one id: its inbox, its heartbeats and the assignments that it holds."""

    def __init__(self, host: Host, id: str, registered: Wire, sent_at: float) -> None:
        self.id = id
        self.is_cordoned = False
        self.closed = asyncio.Event()
        self.held: dict[str, Run] = {}
        self.tasks = Tasks()
        self._host = host
        self._time = ControlTime()
        self._time.observe(registered["now"], sent_at)
        self._inbox = Inbox(host, registered["inboxUrl"], self)
        self._reporter = Reporter(host, self)
        # These end when deregistering would lose nothing of their runs.
        self._unreported = Tasks()
        # Tokens seen, and aborts that came ahead of their assignments, each with the time until which it matters.
        self._seen: dict[str, float] = {}
        self._aborted_early: dict[str, float] = {}
        self._answered_at = time.monotonic()
        self._quarantines: dict[tuple[str, str], str] = {}
        self._quarantines_as_of = 0.0
        self._probe: str | None = None
        self._is_inbox_missing = False
        self._empty_polls = 0
        host.lease = registered["leaseMs"] / 1000

    def open(self) -> None:
        self._brief_standby(self._answered_at)
        self._reporter.beat_now()
        self.tasks.start(self._inbox.poll())

    async def leave(self, grace_over: "asyncio.Future[None]") -> None:
        """Lets handlers finish until the grace is over, aborts the rest, and reports what it can."""
        self._reporter.beat_now()
        self._host.standby.tell(stopping=True)
        for run in self.held.values():
            if run.is_waiting:
                run.abort("WORKER_STOPPING")
        reported: asyncio.Future[Any] = asyncio.gather(*self._unreported.running, return_exceptions=True)
        await asyncio.wait([reported, grace_over], return_when=asyncio.FIRST_COMPLETED)
        for run in self.held.values():
            run.abort("WORKER_STOPPING")
        await asyncio.wait([reported], timeout=_LAST_REPORT)
        if not reported.done():
            log.error("The worker stopped with outcomes that it could not report. Those tasks will run again.")
        self.close("WORKER_STOPPING")

    def problems(self) -> list[HealthProblem]:
        problems = []
        if failure := self._inbox.failure:
            problems.append(HealthProblem(code="CANNOT_POLL", message=failure.message))
        if time.monotonic() - max(self._answered_at, self._host.standby.answered_at) > self._host.lease:
            message = f"No heartbeat has been answered within the lease of {self._host.lease:g}s."
            problems.append(HealthProblem(code="CANNOT_HEARTBEAT", message=message))
        return problems + [HealthProblem(code="QUARANTINED", message=why) for why in self._quarantines.values()]

    def polled(self, *, is_empty: bool) -> None:
        self._is_inbox_missing = False
        self._empty_polls += is_empty

    def inbox_is_missing(self) -> None:
        self._is_inbox_missing = True
        self._reporter.beat_now()

    def received(self, message: Wire) -> None:
        """A type that it does not know is ignored, since a later release may send new ones."""
        if message["type"] == "assign":
            self._accept(message["assignments"])
        elif message["type"] == "abort":
            self._abort(message)
        elif message["type"] == "probe":
            self._probe = message["nonce"]
            self._reporter.beat_now()

    def heartbeat(self) -> Wire:
        as_of = self._time.cutoff()
        self._seen = {token: until for token, until in self._seen.items() if until >= as_of}
        self._aborted_early = {token: until for token, until in self._aborted_early.items() if until >= as_of}
        empty_polls, self._empty_polls = self._empty_polls, 0
        return without_none(
            holding=self._holding(),
            unsent=self._share_unsent(),
            asOf=as_of,
            probe=self._probe,
            stopping=self._host.stopping.aborted or None,
            surplus=self._host.protection.has_surplus or None,
            inboxMissing=self._is_inbox_missing or None,
            emptyPolls=empty_polls or None,
        )

    def answered(self, answer: Wire, sent_at: float, heartbeat: Wire | None) -> None:
        self._time.observe(answer["now"], sent_at)
        self.obey(answer)
        if heartbeat and not self.closed.is_set():
            if "inboxMissing" in heartbeat:
                self._is_inbox_missing = False
            self._brief_standby(sent_at)

    def obey(self, answer: Wire) -> None:
        """Acts on an answer, whichever process it was given to."""
        self._answered_at = time.monotonic()
        # The control plane may have forgotten an expired worker, so that answer never lifts a cordon.
        self.is_cordoned = answer["cordoned"] or (answer["status"] == "expired" and self.is_cordoned)
        if answer["status"] == "expired":
            self.close("WORKER_LOST")
            return
        self._host.lease = answer["leaseMs"] / 1000
        for abort in answer["abort"]:
            self._abort(abort)
        # Several reports are under way at once, and an answer may be overtaken by a later one.
        if answer["now"] >= self._quarantines_as_of:
            self._quarantines_as_of = answer["now"]
            self._note_quarantines(answer.get("quarantined", []))

    def _note_quarantines(self, quarantined: list[Wire]) -> None:
        before = self._quarantines
        explain = "The worker is quarantined for {activity!r} on the queue {queue!r}: {summary}.".format_map
        self._quarantines = {(each["activity"], each["queue"]): explain(each) for each in quarantined}
        for begun in self._quarantines.keys() - before.keys():
            log.error("QUARANTINED: %s", self._quarantines[begun])
        for ended in before.keys() - self._quarantines.keys():
            log.info("The worker is restored for %r on the queue %r.", *ended)

    def _accept(self, assignments: list[Wire]) -> None:
        fresh = {each["token"]: each for each in assignments}
        fresh = {token: each for token, each in fresh.items() if token not in self.held and token not in self._seen}
        # Native code can take the GIL between any two lines. The standby is told before the clock is read, so a
        # delivery that is found to be in time is on every list that the standby takes after its `pickupBy`.
        self._host.standby.tell(holding=self._holding(*fresh))
        cutoff = self._time.cutoff()
        for token, assignment in fresh.items():
            if assignment["pickupBy"] >= cutoff:
                self._seen[token] = assignment["pickupBy"]
                self._begin(Run(self._host, assignment, self.id, self._time))
        if not fresh.keys() <= self.held.keys():
            self._host.standby.tell(holding=self._holding())

    def _begin(self, run: Run) -> None:
        self.held[run.token] = run
        if self._aborted_early.pop(run.token, None) or self._host.stopping.aborted:
            run.abort("WORKER_STOPPING")
        self._unreported.start(self._await_outcome(run))

    async def _await_outcome(self, run: Run) -> None:
        outcome = await run.outcome()
        self._share_unsent()
        is_still_running = not run.handling.done()
        finished = without_none(
            token=run.token, taskId=run.task_id, outcome=outcome, stillRunning=is_still_running or None
        )
        delivery = self.tasks.start(self._reporter.deliver(run.token, finished))
        self.tasks.start(self._forget(run, delivery, is_still_running))
        # Deregistering hands a task back just as well.
        if outcome["type"] != "handedBack":
            await delivery

    async def _forget(self, run: Run, delivery: "asyncio.Task[None]", is_still_running: bool) -> None:
        await delivery
        run.is_reported = True
        if is_still_running:
            await run.vacated()
            await self._reporter.deliver(run.token, None)
        del self.held[run.token]
        self._host.last_busy_at = time.monotonic()
        await run.payloads.release_outcome()

    def _abort(self, abort: Wire) -> None:
        if run := self.held.get(abort["token"]):
            run.abort(abort["reason"])
        else:
            self._aborted_early[abort["token"]] = self._time.earliest + _EARLY_ABORT_MEMORY_MS

    def close(self, code: str) -> None:
        if self.closed.is_set():
            return
        self.closed.set()
        self._host.standby.tell(worker=None)
        for run in self.held.values():
            run.abort(code)
        self._reporter.close()
        self._unreported.cancel()
        self.tasks.cancel()

    def _holding(self, *arriving: str) -> list[str]:
        return [*self.held, *arriving][-_MOST_TOKENS:]

    def _share_unsent(self) -> list[str] | None:
        """Gives the runs whose word has not got through, and tells the standby of them."""
        unsent = [token for token, run in self.held.items() if run.has_unsent_news][-_MOST_TOKENS:] or None
        self._host.standby.tell(unsent=unsent, unsent_at=time.monotonic())
        return unsent

    def _brief_standby(self, beat_at: float) -> None:
        lease, offset = self._host.lease, self._time.least_offset
        self._host.standby.tell(worker=self.id, lease=lease, offset=offset, holding=self._holding(), beat_at=beat_at)
