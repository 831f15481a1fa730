"""Another process that answers calls for a web process. It is a whole service, less HTTP and trust.

The two speak over a socket that only they hold, so a call's access token goes nowhere else.
"""

import asyncio
import gc
import logging
import pickle
import signal
import socket
import struct
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from itertools import count
from typing import Any, cast

import uvloop

from cds.fhir_client.connections import Allowance
from cds.hook_service.answering import Answer, Asked, answer
from cds.hook_service.auth import LargeChart
from cds.hook_service.failover import Down
from cds.hook_service.service import Service
from cds.logs import start_logging
from cds.runtime import Runtime
from hooks.wire import Refusal

log = logging.getLogger("cds.hook_service")

RESTART_SECONDS = 5  # at least, between two starts of a reader
_SIZES = struct.Struct("II")
_COUNTERS = ("assessments", "incomplete")  # the web process counts the rest itself


class Gone(Exception):
    """The process stopped before it answered."""


class _Channel:
    """Messages, each with a body that is not copied on its way."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self.end, self._sending = end, asyncio.Lock()

    async def send(self, message: object, body: bytes = b"") -> None:
        packed, loop = pickle.dumps(message), asyncio.get_running_loop()
        async with self._sending:
            await loop.sock_sendall(self.end, _SIZES.pack(len(packed), len(body)) + packed)
            if body:
                await loop.sock_sendall(self.end, body)

    async def receive(self) -> tuple[Any, bytes]:
        message, body = _SIZES.unpack(await self._read(_SIZES.size))
        return pickle.loads(await self._read(message)), await self._read(body)

    async def _read(self, size: int) -> bytes:
        rest = memoryview(whole := bytearray(size))
        while rest:
            if not (arrived := await asyncio.get_running_loop().sock_recv_into(self.end, rest)):
                raise ConnectionResetError
            rest = rest[arrived:]
        return cast(bytes, whole)


class SideProcess:
    """The web process's end."""

    def __init__(self, service: Service, is_large: bool) -> None:
        self._service, self._is_large = service, is_large
        self._process: subprocess.Popen[bytes] | None = None
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._numbers, self._is_ready, self._started = count(), False, float("-inf")
        service.on_exit.callback(self._stop)

    @property
    def in_hand(self) -> int:
        return len(self._waiting)

    def start(self) -> bool:
        """Unless it runs. Whether it is ready."""
        now = asyncio.get_running_loop().time()
        if self._process is None and (self._is_large or now > self._started + RESTART_SECONDS):
            ours, theirs = socket.socketpair()
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__], stdin=theirs.fileno()
                )
            self._channel, self._started = _Channel(ours), now
            self._greeted = asyncio.Event()
            self._listening = asyncio.create_task(self._listen(self._process))
        return self._is_ready

    async def answer(self, asked: Asked, body: bytes, deadline: float | None) -> Answer:
        """With no deadline, the call's time runs from when it is taken up."""
        loop, number = asyncio.get_running_loop(), next(self._numbers)
        self._waiting[number] = loop.create_future()
        try:
            await self._greeted.wait()
            with suppress(OSError):  # `_listen` meets the same fault
                await self._channel.send((number, asked, deadline and deadline - loop.time()), body)
            return await self._waiting[number]
        finally:
            del self._waiting[number]

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    async def _listen(self, process: subprocess.Popen[bytes]) -> None:
        service, channel = self._service, self._channel
        known = list(service.active.models), service.patients_with_entries, service.hidings
        try:
            await channel.send((service.runtime.settings, service.links, self._is_large, *known))
            self._greeted.set()
            await channel.receive()
            self._is_ready = True
            while True:
                (number, outcome, counts), _ = await channel.receive()
                for (name, label), added in counts.items():
                    getattr(service.metrics, name).labels(label).inc(added)
                if (answered := self._waiting.get(number)) and not answered.done():
                    is_error = isinstance(outcome, Exception)
                    (answered.set_exception if is_error else answered.set_result)(outcome)
        except OSError:
            log.warning("A side process stopped")
            self._process, self._is_ready = None, False
            self._greeted.set()
            process.kill()
            process.wait()
            for answered in self._waiting.values():
                if not answered.done():
                    answered.set_exception(Gone())

    def _stop(self) -> None:
        """Given a moment, it stores what it has counted."""
        if process := self._process:
            self._listening.cancel()
            self._channel.end.shutdown(socket.SHUT_RDWR)
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
            process.kill()


async def _serve(channel: _Channel) -> None:
    (settings, links, is_large, versions, with_entries, hidings), _ = await channel.receive()
    runtime = Runtime(settings)
    runtime.links = links
    service = Service(runtime, False, runtime.registry.of(versions))
    service.patients_with_entries, service.hidings = with_entries, hidings
    service.failover.up["worker"] = True  # or its first calls would be scored here
    if is_large:
        service.clients.allowance, service.dispatcher.is_for_large_calls = Allowance, True
    calls, reported = set(), Counter[tuple[str, str]]()

    async def reply(number: int, asked: Asked, seconds: float | None, body: bytes) -> None:
        outcome: Answer | Exception
        try:
            deadline = asyncio.get_running_loop().time() + (service.seconds if seconds is None else seconds)
            outcome = await answer(service, asked, body, deadline)
        except (Refusal, Down, LargeChart) as error:
            outcome = error
        except Exception:
            log.exception("A hook call failed")
            outcome = Refusal(500, "Labcards failed, and checked nothing for this patient.")
        reported.update(counts := _totals(service) - reported)
        with suppress(OSError):
            await channel.send((number, outcome, counts))

    gc.freeze()
    async with service.running():
        with suppress(OSError):
            await channel.send("ready")
            while True:
                (number, asked, seconds), body = await channel.receive()
                calls.add(call := asyncio.create_task(reply(number, asked, seconds, body)))
                call.add_done_callback(calls.discard)
                await asyncio.sleep(0)  # read it while it is in the CPU's cache


def _totals(service: Service) -> Counter[tuple[str, str]]:
    return Counter(
        {
            (name, min(sample.labels.values())): sample.value
            for name in _COUNTERS
            for family in getattr(service.metrics, name).collect()
            for sample in family.samples
            if sample.name.endswith("_total")
        }
    )


if __name__ == "__main__":
    start_logging()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends with the web process
    uvloop.run(_serve(_Channel(socket.socket(fileno=0))))
