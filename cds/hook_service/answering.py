"""From the body of a trusted hook call to its cards."""

import asyncio
import time
import uuid

from msgspec import Struct

from cds.fhir_client.fetch_chart import fetch_chart, name_medicines
from cds.hook_service.respond import NO_CARDS, Call
from cds.hook_service.service import Service
from cds.scoring.windows import widest_windows
from cds.settings import FETCH_SHARE, Client
from cds.store.record.records import new_id
from fhir_mappings.as_of import AsOf
from hooks.wire import Refusal, draft_orders, lacks_drafts, read_request

_LAY_USERS = ("Patient", "RelatedPerson")

Answer = tuple[list[uuid.UUID], bytes]  # the call's id if it is on record, and the response body


class Asked(Struct):
    """All of a call but its body."""

    hook: str
    model: str  # whose own service was called, or ""
    client: Client | None
    own_url: str


async def answer(service: Service, asked: Asked, body: bytes, deadline: float) -> Answer:
    call = await _call(service, asked, body, deadline)
    if call is None:
        return [], NO_CARDS
    # A call that had to fetch still gets its share for scoring and recording.
    answer_by = max(deadline, asyncio.get_running_loop().time() + (1 - FETCH_SHARE) * service.seconds)
    return [call.id], await service.dispatcher.answer(call, answer_by)


async def _call(service: Service, asked: Asked, body: bytes, deadline: float) -> Call | None:
    """What a worker needs to answer the request, or None where no model has anything to say."""
    active = service.active.alone(asked.model) if asked.model else service.active
    request = read_request(body, asked.hook, active.decoder)
    context, reader, now = request.context, service.reader, time.time()
    orders = draft_orders(context)
    server, get = service.clients.source(asked.client, request)
    if any(part in _LAY_USERS for part in context.userId.split("/")[:-1]):
        return None
    patient, prefetch = context.patientId, request.prefetch or {}
    fetch_by = deadline - service.seconds + service.fetch_seconds
    has_entries = (server, patient) in service.patients_with_entries

    chart, found = await fetch_chart(
        reader,
        active,
        get,
        request.fhirServer,
        patient,
        AsOf(now, live=True),
        fetch_by,
        prefetch,
        "whole" if has_entries else "needed",
        service.hidings.of(server),
    )
    if found.failure:
        keys = ", ".join(f"`{key}`" for key in found.causes)
        raise Refusal(412, f"Prefetch {keys} is needed and could not be fetched: {found.failure}.")
    for key, cause in found.causes.items():
        service.metrics.incomplete.labels(key).inc()
        service.gaps[key, cause] += 1

    if not await name_medicines(orders, get, fetch_by):
        chart.gaps += ("the_drug_being_signed",)
    chart.drafts = reader.drafts(orders)
    if lacks_drafts(request):
        chart.drafts_unseen = True
        service.metrics.incomplete.labels("draftOrders").inc()
        service.gaps["draftOrders", "the client sent no draft orders, so may lack the scopes for them"] += 1
    concerned = {
        version: it
        for version, it in active.models.items()
        if it.concerns(chart) or (has_entries and it.out_of_scope(chart) is None)
    }
    if not concerned:
        return None
    return Call(
        id=new_id(),
        hook=request.hook,
        service=asked.model,
        hook_instance=request.hookInstance,
        server=server,
        user=context.userId,
        encounter=context.encounterId or None,
        own_url=asked.own_url,
        versions=list(concerned),
        has_entries=has_entries,
        chart=chart.within(widest_windows(tuple(concerned.values()))),
    )
