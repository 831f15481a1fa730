"""The playground of `cds demo --keep`: a page that plays the EHR, and calls the hooks over HTTP."""

import asyncio
import re
import secrets
from datetime import UTC, datetime

import httpx
import msgspec
from markdown_it import MarkdownIt
from markupsafe import Markup
from msgspec import Struct
from starlette.responses import Response
from starlette.routing import BaseRoute

from cds.demo.ehr import FhirServer, hook_request
from cds.demo.patients import Json, MadeUpPatient, playground_patients
from cds.hook_service.service import Service
from cds.pages.site import PageError, Visit, site_of, unavailable
from cds.store.database import Connection
from cds.store.record.entries import entries
from fhir_mappings.reader import Reader
from fhir_mappings.resources import decode
from hooks.cards import Card, derived_uuid
from hooks.discovery import services
from models.core.assessment import Used
from models.core.chart import Chart

SERVICE = "/cds-services/labs-order-sign"
SIGNINGS_KEPT = 500
CLINICIAN_COOKIE = "labcards-playground"
CLINICIAN_SECONDS = 86_400

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")


class Clinician(Struct, frozen=True):
    """Each browser plays two of its own, since what one has seen or overridden is held back from them."""

    team: str
    letter: str

    @classmethod
    def new(cls) -> "Clinician":
        return cls(secrets.token_hex(4), "a")

    @classmethod
    def of(cls, user: str) -> "Clinician | None":
        found = re.fullmatch(r"(?:Practitioner/)?demo-([0-9a-f]{8})-([ab])", user)
        return found and cls(found[1], found[2])

    @property
    def id(self) -> str:
        return f"demo-{self.team}-{self.letter}"

    @property
    def user(self) -> str:
        return f"Practitioner/{self.id}"

    @property
    def name(self) -> str:
        return f"Clinician {self.letter.upper()}"

    @property
    def colleague(self) -> "Clinician":
        return Clinician(self.team, "b" if self.letter == "a" else "a")


class Signing(Struct):
    """An order that was signed, with its cards and what the user did with each."""

    id: str
    patient: MadeUpPatient
    clinician: Clinician
    cards: list[Card]
    accepted: dict[str, list[str]] = {}  # by card, the suggestions taken
    overridden: dict[str, str] = {}  # by card, the reason in words


def order_request(patient: MadeUpPatient, discovery: Json, user: str, fhir: FhirServer | None) -> Json:
    templates = discovery["services"][0]["prefetch"]
    request = hook_request(patient, templates, user, search=fhir.search if fhir else None)
    return request | ({"fhirServer": fhir.base} if fhir else {})


def demo_chart(patient: MadeUpPatient, reader: Reader) -> Chart:
    resources = [decode(msgspec.json.encode(resource)) for resource in patient.resources]
    return reader.chart(patient.id, resources, patient.now.timestamp())


class Playground:
    def __init__(self, service: Service, url: str, fhir: FhirServer | None) -> None:
        self._site, self._fhir = site_of(service), fhir
        self._site.has_playground = True
        self._http = httpx.AsyncClient(base_url=url, timeout=30, trust_env=False)
        self._reader = Reader(service.runtime.terminology)
        self._signings: dict[str, Signing] = {}
        self._turn = asyncio.Lock()  # so that the second click of a double click finds the first done

    def routes(self) -> list[BaseRoute]:
        return [
            self._site.route("/", self._page),
            self._site.route("/playground/sign", self._sign, ["POST"]),
            self._site.route("/playground/feedback", self._feedback, ["POST"]),
        ]

    async def _page(self, visit: Visit) -> Response:
        query = visit.request.query_params
        signing = self._signings.get(query.get("signing", ""))

        clinician = (
            (signing and signing.clinician)
            or Clinician.of(visit.request.cookies.get(CLINICIAN_COOKIE, ""))
            or Clinician.new()
        )

        def page(connection: Connection) -> Response:
            patients = playground_patients()
            patient = _chosen(patients, query.get("patient"))
            entered = entries(connection, self._fhir.base if self._fhir else "", patient.id)
            chart = demo_chart(patient, self._reader).with_entries(entered)
            newest = [(name, Used.of_result(name, it[-1])) for name, it in chart.results.items()]
            newest += [(name, Used.of_finding(it[-1])) for name, it in chart.findings.items()]
            return visit.render(
                "playground.html",
                patients=patients,
                patient=patient,
                newest=newest,
                set_aside=chart.set_aside,
                clinician=clinician,
                signing=signing if signing and signing.patient.id == patient.id else None,
                markdown=lambda text: Markup(_MARKDOWN.render(text)),
            )

        response = await self._site.query(page)
        visit.set_cookie(response, CLINICIAN_COOKIE, clinician.id, CLINICIAN_SECONDS)
        return response

    async def _sign(self, visit: Visit) -> Response:
        patient = _chosen(playground_patients(), visit.form.get("patient"))
        clinician = Clinician.of(visit.form.get("user", ""))
        if clinician is None:
            raise PageError(400, "This form cannot be read", "Open the playground again.")
        id = derived_uuid(visit.form.get("once", visit.once), f"{clinician.id} {patient.id}")
        discovery = {"services": services(self._site.service.active.searches, dated=False)}
        async with self._turn:
            if id not in self._signings:
                request = await self._site.compute(
                    lambda: order_request(patient, discovery, clinician.user, self._fhir)
                )
                cards = msgspec.convert((await self._post(SERVICE, request))["cards"], list[Card])
                self._signings[id] = Signing(id, patient, clinician, cards)
            if len(self._signings) > SIGNINGS_KEPT:
                del self._signings[next(iter(self._signings))]
        return visit.redirect(f"/?patient={patient.id}&signing={id}#order")

    async def _feedback(self, visit: Visit) -> Response:
        form = visit.form
        signing = self._signings.get(form.get("signing", ""))
        card = signing and next((it for it in signing.cards if it.uuid == form.get("card")), None)
        if not (signing and card):
            raise PageError(404, "This card is no longer open", "Sign the order again.", ("Playground", "/"))
        taken = next((it for it in card.suggestions or () if it.uuid == form.get("accept")), None)
        reason = next((it for it in card.overrideReasons or () if it.code == form.get("reason")), None)
        if not (taken or reason):
            raise PageError(400, "This form cannot be read", "Choose a suggestion or a reason.")

        async def send(outcome: str, **more: object) -> None:
            item = {"card": card.uuid, "outcome": outcome, "outcomeTimestamp": datetime.now(UTC).isoformat()}
            await self._post(f"{SERVICE}/feedback", {"feedback": [item | more]})

        async with self._turn:
            accepted = signing.accepted.get(card.uuid, [])
            if card.uuid in signing.overridden:
                pass
            elif taken and taken.uuid not in accepted:
                accepted = [*accepted, taken.uuid]
                await send("accepted", acceptedSuggestions=[{"id": it} for it in accepted])
                signing.accepted[card.uuid] = accepted
            elif reason and not accepted:
                await send("overridden", overrideReason={"reason": msgspec.to_builtins(reason)})
                signing.overridden[card.uuid] = reason.display
        return visit.redirect(f"/?patient={signing.patient.id}&signing={signing.id}#replies-{card.uuid}")

    async def _post(self, path: str, body: Json) -> Json:
        response = await self._http.post(path, json=body)
        if response.is_error:
            raise unavailable(f"The hook answered {response.status_code}.")
        answer: Json = response.json()
        return answer


def _chosen(patients: list[MadeUpPatient], patient: str | None) -> MadeUpPatient:
    return next((it for it in patients if it.id == patient), patients[0])
