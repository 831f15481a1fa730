"""The services that Labcards offers. https://cds-hooks.hl7.org/2.0/#discovery"""

from collections.abc import Collection, Mapping, Sequence
from math import ceil
from typing import Any
from urllib.parse import quote, urlencode

from fhir_mappings.searches import BY_IDENTIFIER, Search

PATIENT_KEY = "patient"
PATIENT_TOKEN = "{{context.patientId}}"
PAGE_SIZE = 200  # the most that Oracle Cerner serves

_MOMENTS = {
    "patient-view": "a chart is opened",
    "order-select": "an order is chosen",
    "order-sign": "orders are signed",
    "encounter-start": "an encounter starts",
}
# One id for each hook: some clients keep only the last hook of an id.
SERVICES = {f"labs-{hook}": hook for hook in _MOMENTS}


def search_url(search: Search, patient: str, extra: Mapping[str, Sequence[str]] | None = None) -> str:
    """`patient` is already fit for a URL. Some servers refuse a bare `|`, so that is encoded."""
    parameters = {**search.parameters, **(extra or {}), "_count": PAGE_SIZE}
    whose = "" if BY_IDENTIFIER in parameters else f"patient={patient}&"
    return f"{search.resource_type}?{whose}{urlencode(parameters, True, safe=',:/', quote_via=quote)}"


def templates(searches: Sequence[Search], dated: bool = False) -> dict[str, str]:
    """`dated` ones use `today()`, which came with CDS Hooks 3.0."""
    by_key = {search.key: search_url(search, PATIENT_TOKEN) for search in searches}
    for search in searches if dated else ():
        if search.days is not None and search.date_parameter:
            by_key[search.key] += f"&{search.date_parameter}=ge{{{{today() - {ceil(search.days) + 2} days}}}}"
    return {PATIENT_KEY: f"Patient/{PATIENT_TOKEN}"} | by_key


def scopes(searches: Sequence[Search]) -> list[str]:
    return [f"user/{name}.read" for name in searched_types(searches)]


def searched_types(searches: Sequence[Search]) -> list[str]:
    """All that a hook may read. Some servers keep results inside reports."""
    return readable({"Patient", "DiagnosticReport", *(it.resource_type for it in searches)})


def readable(types: Collection[str]) -> list[str]:
    """These resource types, and any that they refer to."""
    return sorted({*types, *["Medication"] * ("MedicationRequest" in types)})


def service_id(hook: str, model: str = "") -> str:
    return "-".join(filter(None, ("labs", model, hook)))


def services(
    searches: Sequence[Search], dated: bool, model: str = "", title: str = ""
) -> list[dict[str, Any]]:
    """Those for every model, or for one. One model's prefetch leaves its lesser sources to be fetched."""
    prefetch = templates([it for it in searches if it.essential or not model], dated)
    needs = (
        "For clinicians. Send every prefetch key, or a fhirServer that this service may call, "
        f"with the scopes {' '.join(scopes(searches))}."
    )
    if model:
        needs += " Use it in place of the service for all models, which gives the same card."
    return [
        {
            "id": service_id(hook, model),
            "hook": hook,
            "title": f"Labcards{f', {title},' * bool(model)} when {moment}",
            "description": f"Advice from patterns in laboratory results, when {moment}.",
            "prefetch": prefetch,
            "usageRequirements": needs,
        }
        for hook, moment in _MOMENTS.items()
    ]
