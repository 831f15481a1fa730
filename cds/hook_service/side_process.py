"""Another process that answers calls for a web process. It is a whole service, less HTTP and trust.

The two share a socket and some memory that only they hold, so a call's access token goes nowhere else.
"""

import asyncio
import gc
import logging
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from itertools import count
from mmap import mmap
from tempfile import TemporaryFile
from typing import IO, Any, cast

import uvloop

from cds.fhir_client.connections import Allowance
from cds.hook_service.answering import Answer, Asked, answer
from cds.hook_service.auth import LargeChart
from cds.hook_service.failover import Down
from cds.hook_service.request_body import MAX_BODY_BYTES
from cds.hook_service.service import Service
from cds.logs import start_logging
from cds.runtime import Runtime
from hooks.wire import LARGE_BYTES, Refusal

log = logging.getLogger("cds.hook_service")

RESTART_SECONDS = 5  # at least, between two starts of a reader
MOST_IN_HAND = 8  # of a reader
_SIZE = struct.Struct("I")
_COUNTERS = ("assessments", "incomplete")  # the web process counts the rest itself


class Gone(Exception):
    """The process stopped before it answered."""


class _Channel:
    """Short messages. A body goes by shared memory: a socket would pass it in many turns of a busy loop."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self.end, self._sending = end, asyncio.Lock()

    async def send(self, message: object) -> None:
        packed = pickle.dumps(message)
        async with self._sending:
            await asyncio.get_running_loop().sock_sendall(self.end, _SIZE.pack(len(packed)) + packed)

    async def receive(self) -> Any:
        [size] = _SIZE.unpack(await self._read(_SIZE.size))
        return pickle.loads(await self._read(size))

    async def _read(self, size: int) -> bytes:
        read = b""
        while len(read) < size:
            if not (arrived := await asyncio.get_running_loop().sock_recv(self.end, size - len(read))):
                raise ConnectionResetError
            read += arrived
        return read


def _nameless_file() -> IO[bytes]:
    """In memory, where the system can."""
    return os.fdopen(os.memfd_create("calls"), "r+b") if hasattr(os, "memfd_create") else TemporaryFile()


class SideProcess:
    """The web process's end."""

    def __init__(self, service: Service, is_large: bool) -> None:
        self._service, self._is_large = service, is_large
        self._process: subprocess.Popen[bytes] | None = None
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._is_ready, self._started = False, float("-inf")
        service.on_exit.callback(self._stop)

    @property
    def has_room(self) -> bool:
        return len(self._waiting) < MOST_IN_HAND

    def start(self) -> bool:
        """Unless it runs. Whether it is ready."""
        now = asyncio.get_running_loop().time()
        if self._process is None and (self._is_large or now > self._started + RESTART_SECONDS):
            ours, theirs = socket.socketpair()
            with theirs, _nameless_file() as shared:
                shared.truncate(MAX_BODY_BYTES if self._is_large else MOST_IN_HAND * LARGE_BYTES)
                self._bodies = mmap(shared.fileno(), 0)
                command = [sys.executable, "-P", "-m", __name__, str(shared.fileno())]
                self._process = subprocess.Popen(command, stdin=theirs.fileno(), pass_fds=[shared.fileno()])
            self._channel, self._started = _Channel(ours), now
            self._greeted = asyncio.Event()
            self._listening = asyncio.create_task(self._listen(self._process))
        return self._is_ready

    async def answer(self, asked: Asked, body: bytes, deadline: float | None) -> Answer:
        """With no deadline, the call's time runs from when it is taken up."""
        loop = asyncio.get_running_loop()
        start = next(it for it in count(0, LARGE_BYTES) if it not in self._waiting)
        self._bodies[start : start + len(body)] = body
        self._waiting[start] = loop.create_future()
        try:
            await self._greeted.wait()
            with suppress(OSError):  # `_listen` meets the same fault
                await self._channel.send((start, len(body), asked, deadline and deadline - loop.time()))
            return await self._waiting[start]
        except asyncio.CancelledError:  # its late answer must not go to the next call in this place
            self._is_ready = False
            if self._process:
                self._process.kill()
            raise
        finally:
            del self._waiting[start]

    async def _listen(self, process: subprocess.Popen[bytes]) -> None:
        service, channel = self._service, self._channel
        known = list(service.active.models), service.patients_with_entries, service.hidings
        try:
            await channel.send((service.runtime.settings, service.links, self._is_large, *known))
            self._greeted.set()
            await channel.receive()
            self._is_ready = True
            while True:
                start, outcome, counts = await channel.receive()
                for (name, label), added in counts.items():
                    getattr(service.metrics, name).labels(label).inc(added)
                if self._is_ready and (answered := self._waiting.get(start)) and not answered.done():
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


async def _serve(channel: _Channel, bodies: mmap) -> None:
    settings, links, is_large, versions, with_entries, hidings = await channel.receive()
    runtime = Runtime(settings)
    runtime.links = links
    service = Service(runtime, False, runtime.registry.of(versions))
    service.patients_with_entries, service.hidings = with_entries, hidings
    service.failover.up["worker"] = True  # or its first calls would be scored here
    if is_large:
        service.clients.allowance, service.dispatcher.is_for_large_calls = Allowance, True
    calls, reported = set(), Counter[tuple[str, str]]()

    async def reply(start: int, size: int, asked: Asked, seconds: float | None) -> None:
        body = (
            bodies[start : start + size]
            if is_large
            else cast(bytes, memoryview(bodies)[start : start + size])
        )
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
            await channel.send((start, outcome, counts))

    gc.freeze()
    async with service.running():
        with suppress(OSError):
            await channel.send("ready")
            while True:
                calls.add(call := asyncio.create_task(reply(*await channel.receive())))
                call.add_done_callback(calls.discard)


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
    uvloop.run(_serve(_Channel(socket.socket(fileno=0)), mmap(int(sys.argv[1]), 0)))
