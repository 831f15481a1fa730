"""SMART App Launch from an EHR: every live model's view of the patient whose chart is open.

https://hl7.org/fhir/smart-app-launch/app-launch.html
"""

import asyncio
import re
from collections.abc import Sequence
from uuid import UUID, uuid4

from msgspec import Struct
from starlette.responses import Response
from starlette.routing import Route

from cds.fhir_client.client import FhirClient
from cds.fhir_client.fetch_chart import fetch_chart
from cds.pages.auth.oauth import Flow, Provider, refused
from cds.pages.explanation import expired_link, explain, not_on_record
from cds.pages.site import FORM_SECONDS, PageError, Site, Visit
from cds.scoring.evaluate import evaluate
from cds.scoring.windows import widest_windows
from cds.settings import SmartApp
from cds.store.database import Connection
from cds.store.record import entries, records
from cds.store.record.audit import Viewer
from cds.store.record.evaluations import stored_evaluation
from cds.store.record.links import LINK_SECONDS
from cds.store.record.records import AssessmentRow, Batch, EvaluationRow, pack_chart
from cds.urls import base_url
from fhir_mappings.as_of import AsOf
from hooks.discovery import readable
from hooks.wire import Refusal
from models.core.chart import Chart
from models.core.errors import LabcardsError
from models.core.model import Model

FETCH_SECONDS = 20
_FHIR_ID = r"(?!\.+\Z)[A-Za-z0-9._-]{1,256}"
_CLINICIAN = re.compile(rf"(?:.*/)?((?:Practitioner|PractitionerRole)/{_FHIR_ID})")


class Launched(Struct, array_like=True):
    evaluation: UUID
    user: str


def smart_routes(site: Site) -> list[Route]:
    if unknown := {app.fhir_server for app in site.settings.smart_apps} - set(site.settings.fhir_servers):
        raise LabcardsError(f"CDS_SMART_APPS names {min(unknown)}, which is not in CDS_FHIR_SERVERS.")
    return [
        site.route("/smart/launch", _launch),
        site.route("/smart/callback", _callback),
        site.route("/smart/chart/{token}", _chart_page, ["GET", "POST"]),
    ]


async def _registration(visit: Visit, flow: Flow, server: str) -> tuple[SmartApp, Provider]:
    for app in visit.site.settings.smart_apps:
        if app.fhir_server == server:
            return app, await flow.discover(f"{server}/.well-known/smart-configuration")
    raise PageError(403, "This EHR is not known here", "Its FHIR server is not in CDS_SMART_APPS.")


async def _launch(visit: Visit) -> Response:
    query, flow = visit.request.query_params, Flow(visit, "smart")
    try:
        server, launch = base_url(query["iss"]), query["launch"]
    except (KeyError, ValueError):
        advice = "Open Labcards from a patient's chart. A launch needs `iss` and `launch`."
        raise PageError(400, "This is not a launch from an EHR", advice) from None
    app, provider = await _registration(visit, flow, server)
    types = readable({"Patient", *(it.resource_type for it in visit.site.service.active.searches)})
    access = "rs" if "permission-v2" in provider.capabilities else "read"
    scope = app.scope or " ".join(["launch openid fhirUser", *(f"patient/{it}.{access}" for it in types)])
    return flow.start(provider, app, server, with_nonce=False, scope=scope, launch=launch, aud=query["iss"])


async def _callback(visit: Visit) -> Response:
    site, flow = visit.site, Flow(visit, "smart")
    attempt = flow.attempt()
    server = attempt.target
    app, provider = await _registration(visit, flow, server)
    tokens, claims = await flow.finish(provider, app, attempt)
    if not (clinician := _CLINICIAN.fullmatch(str(claims.get("fhirUser")))):
        raise refused("the ID token's fhirUser is not a practitioner")
    if not re.fullmatch(_FHIR_ID, tokens.patient):
        raise refused("the EHR named no patient")
    models = list(visit.site.service.active.live.values())
    chart = await _fetch(visit, FhirClient(site.service.http, server, tokens.access_token), tokens.patient)
    launched = Launched(uuid4(), clinician[1])
    await site.query(lambda connection: _record(connection, launched, server, chart, models))
    return flow.forget(
        visit.redirect(f"/smart/chart/{site.seals.seal('launch', launched, visit.now)}"), attempt
    )


async def _fetch(visit: Visit, fhir: FhirClient, patient: str) -> Chart:
    service, deadline = visit.site.service, asyncio.get_running_loop().time() + FETCH_SECONDS
    try:
        chart, found = await fetch_chart(
            service.reader,
            service.active,
            fhir.get,
            fhir.base,
            patient,
            AsOf(visit.now, live=True),
            deadline,
            {},
            hiding=service.hidings.of(fhir.base),
        )
        if not (cause := found.failure):
            return chart
    except Refusal as refusal:
        cause = refusal.message.rpartition(": ")[2]
    advice = f"Nothing was checked, and this is not a finding of low risk. The cause: {cause}"
    raise PageError(502, "The patient's record could not be fetched", advice)


def _record(
    connection: Connection, launched: Launched, server: str, chart: Chart, models: Sequence[Model]
) -> None:
    chart = chart.with_entries(entries.entries(connection, server, chart.patient)).within(
        widest_windows(tuple(models))
    )
    evaluation = EvaluationRow(
        launched.evaluation,
        chart.as_of,
        server,
        chart.patient,
        "smart-launch",
        "inline",
        pack_chart(chart),
        launched.user,
    )
    assessments = [
        AssessmentRow.of(evaluation.id, it.assessment, False) for it in evaluate([(chart, models)])[0]
    ]
    records.write(connection, Batch([evaluation], assessments).encode())


async def _chart_page(visit: Visit) -> Response:
    token = visit.request.path_params["token"]
    visit.recall(token)
    seconds = LINK_SECONDS + FORM_SECONDS * visit.holds_ticket(token)
    launched = visit.site.seals.open("launch", token, Launched, seconds, visit.now)
    if launched is None:
        raise expired_link()

    def page(connection: Connection) -> Response:
        if (evaluation := stored_evaluation(connection, launched.evaluation)) is None:
            raise not_on_record()
        return explain(visit, connection, evaluation, Viewer(launched.user, "smart-launch"), token)

    return await (visit.site.change if visit.posted else visit.site.query)(page)
