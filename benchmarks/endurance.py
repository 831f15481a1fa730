"""Overload, then a soak: `python -m benchmarks.endurance [--quick] [--soak-minutes N]`."""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import uvloop

from benchmarks.calls import filled
from benchmarks.load import HOOK, SETTLE_SECONDS, labcards, prefetch_templates, write_requests, wrk
from models.describe import table

MAX_CONNECTIONS = 900  # inside the usual limit of 1,024 open files


async def offer(url, bodies, rate, seconds, spare):
    """Send at a fixed rate, whatever comes back, as many clinicians would. wrk slows when its server does.

    A refused body joins the `spare` ones, or making new ones would hold up the sender.
    """
    address, idle, latencies, calls = urlsplit(url), [], defaultdict(list), set()

    async def call(body):
        began = time.monotonic()
        while idle and idle[-1][0].at_eof():  # the service closes one that has long been idle
            idle.pop()[1].close()
        reader, writer = idle.pop() if idle else await asyncio.open_connection(address.hostname, address.port)
        writer.writelines(
            [f"POST {HOOK} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode(), body]
        )
        try:
            head = await reader.readuntil(b"\r\n\r\n")
            text = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
        except (OSError, asyncio.IncompleteReadError):
            outcome, head = "The connection was closed", b"connection: close"
        else:
            outcome = "200" if head[9:12] == b"200" else f"{head[9:12].decode()} {text.decode()[10:60]}"
        if outcome != "200":
            spare.append(body)
        latencies[outcome].append(1000 * (time.monotonic() - began))
        writer.close() if b"connection: close" in head else idle.append((reader, writer))

    began, due = time.monotonic(), 0
    while (elapsed := time.monotonic() - began) < seconds:
        for _ in range(int(elapsed * rate) - due):
            due += 1
            if len(calls) < MAX_CONNECTIONS:
                calls.add(task := asyncio.create_task(call(spare.pop() if spare else next(bodies))))
                task.add_done_callback(calls.discard)
        await asyncio.sleep(0.002)
    await asyncio.gather(*calls)
    for _, writer in idle:
        writer.close()
    return latencies


def bodies_from(requests, name):
    template = requests.read_text().partition("\n")[0]
    number = 0
    while True:
        number += 1
        yield filled(template, f"{name}-{number}", number)


@contextmanager
def apart(service):
    """The service on half of the cores and the sender on the rest, as if on another machine."""
    cores = sorted(os.sched_getaffinity(0))

    def place(theirs, ours):
        os.sched_setaffinity(0, ours)
        for member in service.family():
            with suppress(psutil.Error, OSError):
                for thread in member.threads():
                    os.sched_setaffinity(thread.id, theirs)

    place(cores[len(cores) // 2 :], cores[: len(cores) // 2] or cores)
    yield
    place(cores, cores)


def overload(service, requests, seconds):
    run = wrk(service.url + HOOK, requests, 16, seconds)
    capacity = run["requests"] / run["seconds"]
    bodies, before = bodies_from(requests, requests.stem), service.megabytes()
    spare = [next(bodies) for _ in range(MAX_CONNECTIONS)]
    latencies = uvloop.run(offer(service.url, bodies, 10 * capacity, seconds, spare))
    rows = [
        [
            status,
            f"{len(times) / seconds:.0f}",
            f"{statistics.median(times):.0f}",
            f"{sorted(times)[len(times) * 99 // 100]:.0f}",
        ]
        for status, times in sorted(latencies.items())
    ]
    offered = sum(map(len, latencies.values())) / seconds
    kept = len(latencies["200"]) / seconds / capacity
    print(
        f"It serves {capacity:.0f} calls a second. Ten times that were due, and {MAX_CONNECTIONS} "
        f"connections could send {offered:.0f}. It answered {kept:.0%}.\n"
    )
    print(table(["Status", "A second", "Median ms", "p99 ms"], rows))
    print(f"\nMemory of all processes: {before:.0f} MB before, {service.megabytes():.0f} MB after.\n")


def soak(service, requests, minutes, rate=100, parts=10):
    bodies, rows = bodies_from(requests, "soak"), []
    for part in range(1, parts + 1):
        latencies = uvloop.run(offer(service.url, bodies, rate, 60 * minutes / parts, []))
        family = service.family()
        python = [member for member in family if "cds" in member.cmdline()]
        redis = [member for member in family if member.name().startswith("redis")]
        megabytes = [
            f"{sum(member.memory_info().rss for member in group) / 1e6:.0f}" for group in (python, redis)
        ]
        failed = {status: len(times) for status, times in latencies.items() if status != "200"} or 0
        files = sum(member.num_fds() for member in python)
        median = f"{statistics.median(latencies['200']):.1f}"
        rows.append([f"{minutes * part / parts:g}", len(latencies["200"]), failed, median, *megabytes, files])
    print(table(["Minute", "Answered", "Failed", "Median ms", "Python MB", "Redis MB", "Open files"], rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--soak-minutes", type=float, default=20)
    parser.add_argument("--overload-seconds", type=int, default=20)
    options = parser.parse_args()
    seconds, minutes = (3, 0.25) if options.quick else (options.overload_seconds, options.soak_minutes)
    with tempfile.TemporaryDirectory() as scratch, labcards(Path(scratch)) as service:
        templates = prefetch_templates(service)
        time.sleep(SETTLE_SECONDS)
        for size in (20, 200, 2000) if seconds else ():
            print(f"Overload at {size} Observations. ", end="")
            with apart(service):
                overload(service, write_requests(Path(scratch), templates, size), seconds)
        if minutes:
            soak(service, write_requests(Path(scratch), templates, 200), minutes)


if __name__ == "__main__":
    main()
