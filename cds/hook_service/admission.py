"""Turns calls away at once when taking them would make every call late."""

import asyncio
import time
from collections import deque

from cds.hook_service.request_body import MAX_BODY_BYTES
from hooks.wire import LARGE_BYTES, Refusal

MAX_PENDING_BYTES = 8 * MAX_BODY_BYTES
MAX_LARGE_BYTES = 4 * MAX_BODY_BYTES  # past this only small bodies are let in, so they always have room
ALWAYS_ADMITTED = 18  # with fewer calls in hand, slowness means large charts and not an overload
WORK_IN_HAND = 0.4  # the share of the deadline that the calls in hand may need of this process's CPU
_SMOOTHING = 0.02
# A refusal costs CPU too, and so does reading past its body. These are about a tenth of a core.
REFUSALS_A_SECOND, REFUSED_BYTES_A_SECOND = 400, 200 * 2**20
LONGEST_PAUSE = 3.0  # seconds

OVERLOADED = "Labcards is overloaded, and checked nothing for this patient. Try again."


class Admission:
    def __init__(self, max_pending: int, deadline: float) -> None:
        self._max_pending, self._deadline, self._budget = max_pending, deadline, WORK_IN_HAND * deadline
        self.pending = self._bytes = 0
        self._cost = 0.0  # a moving average of CPU seconds for each admitted call
        self._cpu = 0.0
        self._line, self._arrivals = asyncio.Lock(), deque[float]()
        self._line_formed = self._refusing_until = 0.0

    def enter(self, size: int) -> None:
        if self.pending >= self._max_pending:
            raise Refusal(503, OVERLOADED)
        self._refuse_past_budget(self.pending * self._cost)
        # A line that has stood for a whole deadline is no mere stall. Refusing here spares reading the body.
        if self._arrivals and (now := time.monotonic()) - self._line_formed > self._deadline:
            self._refuse_past_budget(2 * (now - self._arrivals[0]))
        self.grow(0, size)
        if not self.pending:
            self._cpu = time.thread_time()
        self.pending += 1

    def grow(self, size: int, more: int) -> None:
        if self._bytes + more > (MAX_LARGE_BYTES if size + more > LARGE_BYTES else MAX_PENDING_BYTES):
            raise Refusal(503, OVERLOADED)
        self._bytes += more

    def leave(self, size: int) -> None:
        self.pending -= 1
        self._bytes -= size
        before, self._cpu = self._cpu, time.thread_time()
        self._cost += _SMOOTHING * (self._cpu - before - self._cost)

    async def take_turn(self) -> None:
        """Await before costly work, so that the event loop sends and receives between one call and the next.

        Otherwise it reads a whole burst while the workers stand idle, and then stands idle itself.
        """
        began = time.monotonic()
        if not self._arrivals:
            self._line_formed = began
        self._arrivals.append(began)
        try:
            async with self._line:
                await asyncio.sleep(0)
        finally:
            self._arrivals.popleft()
        # A burst can come before its cost is known.
        if time.monotonic() - began > self._deadline and self.pending >= ALWAYS_ADMITTED:
            raise Refusal(503, OVERLOADED)

    def pause_before_refusing(self, size: int) -> float:
        """None, until there is a flood. Then its senders are kept waiting."""
        now, share = time.monotonic(), 1 / REFUSALS_A_SECOND + size / REFUSED_BYTES_A_SECOND
        self._refusing_until = max(self._refusing_until, now - 1) + share
        if self._refusing_until < now + LONGEST_PAUSE:
            return max(self._refusing_until - now, 0)
        self._refusing_until = now + LONGEST_PAUSE
        return LONGEST_PAUSE

    def _refuse_past_budget(self, seconds: float) -> None:
        if seconds > self._budget and self.pending >= ALWAYS_ADMITTED:
            raise Refusal(503, OVERLOADED)
