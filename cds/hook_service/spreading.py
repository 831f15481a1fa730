"""Which process reads each call. Reading is most of a long chart's cost, and one process has one core.

Short calls stay in the web process, so that they share as few tasks and commits as they can.
"""

import asyncio
from contextlib import suppress

from cds.files.workers import usable_processes
from cds.hook_service.admission import OVERLOADED
from cds.hook_service.answering import Answer, Asked, answer
from cds.hook_service.auth import LargeChart
from cds.hook_service.service import Service
from cds.hook_service.side_process import Gone, SideProcess
from hooks.wire import LARGE_BYTES, Refusal

WORTH_SENDING = 2**19  # bytes. A shorter body costs less to read than to hand over.
MOST_LARGE = 16


class Spreader:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._readers = [SideProcess(service, is_large=False) for _ in range(usable_processes() - 1)]
        self._large = SideProcess(service, is_large=True)
        self._turn, self._large_waiting = asyncio.Lock(), 0

    async def answer(self, asked: Asked, body: bytes, deadline: float) -> Answer:
        service = self._service
        with suppress(LargeChart):
            if WORTH_SENDING < len(body) <= LARGE_BYTES and (reader := self._free_reader()):
                with suppress(Gone, TimeoutError):
                    async with asyncio.timeout_at(deadline + service.fetch_seconds):
                        return await reader.answer(asked, body, deadline)
            if len(body) <= LARGE_BYTES:
                await service.admission.take_turn()
                return await answer(service, asked, body, deadline)
        return await self._answer_large(asked, body)

    def _free_reader(self) -> SideProcess | None:
        """Only while calls overlap. Another is started when those that run are all busy."""
        if self._service.admission.pending > 1:
            for reader in self._readers:
                if not reader.start():
                    break
                if reader.has_room:
                    return reader
        return None

    async def _answer_large(self, asked: Asked, body: bytes) -> Answer:
        """One at a time, which bounds the memory."""
        if self._large_waiting >= MOST_LARGE:
            raise Refusal(503, OVERLOADED)
        self._large_waiting += 1
        try:
            async with self._turn:
                for _ in range(2):  # it may have stopped just before this call
                    self._large.start()
                    with suppress(Gone):
                        return await self._large.answer(asked, body, None)
        finally:
            self._large_waiting -= 1
        raise Refusal(503, "The process for large calls stopped, and checked nothing. Try again.")
