import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from cds.hook_service import admission
from cds.hook_service.admission import Admission
from hooks.wire import Refusal


def admitted_at_once(gate):
    for count in range(1000):
        try:
            gate.enter(1)
        except Refusal as refusal:
            assert refusal.status == 503
            return count
    return None


@pytest.mark.parametrize(("cpu_ms", "most"), [(0.1, 256), (3, 67), (50, 18)])
def test_it_takes_as_many_calls_as_fit_in_two_fifths_of_the_deadline(monkeypatch, cpu_ms, most):
    """200 ms holds 66.7 calls of 3 ms."""
    clock = [0.0]
    monkeypatch.setattr(admission.time, "thread_time", lambda: clock[0])
    gate = Admission(max_pending=256, deadline=0.5)
    for _ in range(1000):
        clock[0] += 1  # what the process does between calls is no call's cost
        gate.enter(1)
        clock[0] += cpu_ms / 1000
        gate.leave(1)
    assert admitted_at_once(gate) == most


def test_only_a_flood_waits_for_its_refusals(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 100.0)
    gate = Admission(max_pending=256, deadline=0.5)
    pauses = [gate.pause_before_refusing(0) for _ in range(3000)]
    assert (pauses[390], round(pauses[599], 3), pauses[-1]) == (0, 0.5, 3)
    monkeypatch.setattr("time.monotonic", lambda: 104.0)
    assert gate.pause_before_refusing(31 * 2**20) == 0


def test_the_loop_turns_between_the_calls_of_a_burst_and_a_long_line_refuses_more(monkeypatch):
    """Each call takes 30 ms, so the line has stood for 510 ms after the 17th."""
    clock, events = [0.0], []
    monkeypatch.setattr(admission, "time", SimpleNamespace(monotonic=lambda: clock[0], thread_time=float))
    gate = Admission(max_pending=256, deadline=0.5)

    async def call():
        gate.enter(1)
        await gate.take_turn()
        events.append("read")
        asyncio.get_running_loop().call_soon(events.append, "sent")
        clock[0] += 0.03
        with suppress(Refusal):
            gate.enter(1)
            events.append("admitted")

    async def burst():
        return await asyncio.gather(*(call() for _ in range(30)), return_exceptions=True)

    assert [isinstance(it, Refusal) for it in asyncio.run(burst())] == [False] * 17 + [True] * 13
    assert events == ["read", "admitted", "sent"] * 16 + ["read", "sent"]
