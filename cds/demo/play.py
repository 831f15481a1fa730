"""`cds demo`: start everything, send the made-up patients through a hook, and print their cards."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from rich.console import Console, Group, RenderableType
from rich.markdown import Markdown
from rich.panel import Panel
from rich.text import Text
from starlette.types import ASGIApp

from cds.demo.ehr import FhirServer
from cds.demo.patients import Json, made_up_patients, playground_patients
from cds.demo.playground import Clinician, Playground, demo_chart, order_request
from cds.jobs.results import Occasion, record
from cds.pages.auth.staff import local_link
from cds.pages.site import site_of
from cds.runtime import Runtime
from cds.server.app import create_app, server_for
from cds.server.start import address, service_on
from cds.settings import Settings
from cds.stack.folders import private_folder
from fhir_mappings.reader import Reader
from models.core.errors import LabcardsError

READY_SECONDS = 60
_COLOURS = {"info": "blue", "warning": "yellow", "critical": "red"}


def load(fhir: FhirServer) -> int:
    patients = playground_patients()
    fhir.store([resource for patient in patients for resource in patient.resources])
    return len(patients)


def play(settings: Settings, fhir: FhirServer | None, port: int, keep: bool) -> None:
    console = Console(width=min(Console().width, 100))
    # The demo is its own EHR, on this machine. Its first call may meet cold code on a busy laptop.
    own = {
        "clients": [],
        "public_url": None,
        "deadline_ms": 5000,
        "fhir_servers": [fhir.base] if fhir else [],
        "write_back": [],
        "oidc": None,
    }
    private_folder(settings.home.expanduser(), keep_mode=True)
    with service_on(settings.for_demo().model_copy(update=own), "127.0.0.1", port) as (service, listener):
        url = address(listener)
        playground = Playground(service, url, fhir).routes() if keep else []
        with (
            _in_background(create_app(service, playground), listener) as server,
            httpx.Client(base_url=url, timeout=30, trust_env=False) as http,
        ):
            _wait_until_ready(http, service.runtime)
            console.print(
                "These patients are made up. The models are not clinically validated for use here.\n"
            )
            user, discovery = Clinician.new().user, http.get("/cds-services").json()
            for patient in made_up_patients():
                request = order_request(patient, discovery, user, fhir)
                response = http.post("/cds-services/labs-order-sign", json=request)
                if response.is_error:
                    raise LabcardsError(f"The service answered {response.status_code}: {response.text}")
                console.print(Text(f"{patient.story}. Signing an order for {patient.order_name}.", "bold"))
                cards = response.json()["cards"]
                console.print(Group(*map(_panel, cards)) if cards else "No card.")
                console.print()
            console.print(_receipt(service.runtime, user), soft_wrap=True)
            if keep:
                _fill_worklist(service.runtime, fhir.base if fhir else "")
                link = local_link(site_of(service), url)
                console.print(
                    f"The worklist and monitoring open with {link}", soft_wrap=True, highlight=False
                )
                console.print(f"Still running at {url}/ until you press Ctrl-C.", soft_wrap=True)
                server.join()


@contextmanager
def _in_background(app: ASGIApp, listener: socket.socket) -> Iterator[threading.Thread]:
    server = server_for(app)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        server.should_exit = True
        thread.join(10)


def _wait_until_ready(http: httpx.Client, runtime: Runtime) -> None:
    deadline = time.monotonic() + READY_SECONDS
    while (response := http.get("/readyz")).is_error:
        if time.monotonic() > deadline:
            silent = ", ".join(part for part, up in response.json().items() if not up)
            raise LabcardsError(f"No answer from: {silent}. See {runtime.settings.home / 'logs'}.")
        time.sleep(0.05)


def _fill_worklist(runtime: Runtime, server: str) -> None:
    """As a background job would."""
    reader = Reader(runtime.terminology)
    charts = [demo_chart(patient, reader) for patient in playground_patients()]
    with runtime.database.connection() as connection, connection.transaction():
        record(
            runtime,
            runtime.registry.active(connection),
            connection,
            Occasion(server, "demo", time.time()),
            charts,
        )


def _panel(card: Json) -> Panel:
    buttons = "  ".join(f"[ {suggestion['label']} ]" for suggestion in card.get("suggestions", ()))
    parts: list[RenderableType] = [
        Text(card["summary"], "bold"),
        Markdown(card["detail"]),
        *([Text(f"\n{buttons}")] if buttons else []),
    ]
    return Panel(
        Group(*parts),
        title=Text(f"{card['indicator']} · {card['source']['topic']['code']}"),
        subtitle=Text(f"card {card['uuid']}"),
        title_align="left",
        subtitle_align="right",
        border_style=_COLOURS[card["indicator"]],
    )


def _receipt(runtime: Runtime, user: str) -> str:
    with runtime.database.connection() as connection:
        [(cards, by_worker)] = connection.execute(
            "select count(*), count(*) filter (where path = 'worker')"
            " from card join evaluation on evaluation.id = card.evaluation where card.user_id = %s",
            [user],
        )
    return (
        f"PostgreSQL holds these {cards} cards, and a Celery worker scored {by_worker}. "
        "Re-run one with `cds replay CARD`."
    )
