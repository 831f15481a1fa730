"""`cds doctor`."""

from typing import Annotated, Literal

import typer

from models.core.errors import LabcardsError


def doctor(
    patient: Annotated[
        str | None, typer.Option(help="Also try every search on this test patient's id.")
    ] = None,
    token: Annotated[str | None, typer.Option(envvar="FHIR_TOKEN", help="An access token for them.")] = None,
    vendor: Annotated[
        Literal["epic", "oracle", "athenahealth"] | None, typer.Option(help="Print the sheet for this EHR.")
    ] = None,
) -> None:
    """Check the set-up, and print the sheet for an EHR analyst."""
    import time
    from itertools import chain

    from cds import doctor
    from cds.runtime import running
    from cds.scoring.registry import active_versions
    from cds.settings import load_settings

    settings = load_settings()
    patient = patient and patient.removeprefix("Patient/")
    if patient and not settings.fhir_servers:
        raise LabcardsError("--patient needs a server to search. Set CDS_FHIR_SERVERS.")
    if token and len(settings.fhir_servers) > 1:
        raise LabcardsError("A token belongs to one server. Set CDS_FHIR_SERVERS to that one for this check.")
    with running(settings, migrated=settings.database_url is None) as runtime:
        database = list(doctor.check_database(runtime))
        if database[0].verdict == "ok":
            with runtime.database.connection() as connection:
                active = runtime.registry.active(connection)
            database += [*doctor.check_growth(runtime), *doctor.check_gaps(runtime)]
        else:
            active = runtime.registry.of(active_versions({}, runtime.registry.shipped.values(), []))
        outside = doctor.check_outside(runtime, active, patient, token, time.time())
        orders = doctor.check_order_codes(settings, active, vendor)
        faults = 0
        for check in chain(database, doctor.check_broker(runtime), doctor.check_time_zone(), outside, orders):
            print(f"{check.verdict:<5} {check.subject}: {check.message}", flush=True)
            faults += check.verdict == "FIX"
    print(
        "\nSet-up sheet\n============",
        *doctor.set_up_sheet(settings, active, vendor),
        sep="\n",
    )
    if faults:
        raise LabcardsError(f"{faults} to fix: see the lines marked FIX.")
