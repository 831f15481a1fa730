"""The parts of the set-up sheet that differ between EHR vendors."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cds.settings import Settings
from fhir_mappings.searches import Search
from fhir_mappings.shipped import rows
from hooks.discovery import SERVICES, scopes, searched_types
from hooks.feedback import REASONS
from hooks.trust import ALGORITHMS
from models.core.model import Model
from models.core.vocabulary import ANALYTES, ORDERS

_PREFERENCE_LIST = "urn:com.epic.cdshooks.action.code.system.preference-list-item"
_EPIC_READS = {
    "Patient": ["Read (Demographics)"],
    "Medication": ["Read (Organization Med List)"],
    "MedicationRequest": ["Search (Signed Medication Order)"],
    "DiagnosticReport": ["Search (Results)"],
    "Encounter": ["Search (Patient Chart)"],
    "Observation": ["Search (Labs)", "Search (Vital Signs)"],
    "Procedure": ["Search (Orders)", "Search (Surgeries)"],
    "QuestionnaireResponse": ["Search (Patient-Entered Questionnaires)"],
    "ServiceRequest": ["Search (Orders)"],
    "Condition": ["Search (Problems)", "Search (Encounter Diagnosis)"],
}
# To be sent `draftOrders`, to suggest an order, and to offer to remove a drug.
_EPIC_DRAFTS = (
    "MedicationRequest.Read",
    "ServiceRequest.Read",
    "ServiceRequest.Create",
    "MedicationRequest.Delete",
)


class _Vendor(NamedTuple):
    hooks: tuple[str, ...]
    advice: str = ""


_VENDORS = {
    None: _Vendor(tuple(SERVICES.values())),
    "epic": _Vendor(
        ("patient-view", "order-select", "order-sign"),
        "Attach patient-view to criteria of your own, and not to every chart opening.",
    ),
    "oracle": _Vendor(("patient-view",), "Oracle's beta documentation lists no other hook."),
    "athenahealth": _Vendor(
        ("order-select", "order-sign"), "athenaOne calls as orders are entered. Ask which of these it sends."
    ),
}


def registration(
    vendor: str | None, base: str, settings: Settings, searches: Sequence[Search]
) -> Iterator[str]:
    """Where a client calls, how it signs and what it must allow."""
    hooks, advice = _VENDORS[vendor]
    if vendor != "epic":  # which never reads it
        yield f"Discovery\n  {base}/cds-services\n"
    yield f"Endpoints. Feedback goes to ENDPOINT/feedback. {advice}".rstrip()
    yield from (f"  {hook:<16} {base}/cds-services/{it}" for it, hook in SERVICES.items() if hook in hooks)
    yield f"\nJWT\n  alg     {', '.join(ALGORITHMS)}\n  header  kid\n  claims  iss, aud, iat, exp, jti"
    for it in settings.clients:
        if it.audience:
            yield f"  aud     {it.audience} for every endpoint, where iss is {it.issuer}"
    if not settings.clients or not all(it.audience for it in settings.clients):
        yield "  aud     the endpoint, also for its feedback"
    yield "\nScopes"
    yield from (f"  {it}" for it in _scopes(vendor, searches))
    yield f"\nLinks to allow\n  {base}/explain/ and all below it"
    mapping = ". Map each to an acknowledgement reason in the criteria record" * (vendor == "epic")
    yield f"\nOverride codes{mapping}"
    yield from (f"  {code:<16} {display}" for code, display in REASONS.items())


def _scopes(vendor: str | None, searches: Sequence[Search]) -> list[str]:
    types = searched_types(searches)
    if vendor == "epic":
        reads = [f"{name}.{api} (R4)" for name in types for api in _EPIC_READS.get(name, ["Search"])]
        return reads + [f"CDS Hooks {api} (Unsigned Order) (R4)" for api in _EPIC_DRAFTS]
    return [" ".join([f"patient/{it}.read" for it in types] if vendor == "oracle" else scopes(searches))]


def suggestible(model: Model) -> set[str]:
    """Rules name some orders, and choose others as they run, such as the test for a missing input."""
    named = {order for rule in model.rules.rules.values() for order in rule.orders}
    inputs = {ANALYTES[it].ordered_as or it for it in model.windows if it in ANALYTES}
    return (named | inputs | model.relevant_orders) & {row["name"] for row in rows("orders")}


def uncoded_orders(settings: Settings, models: Iterable[Model]) -> list[str]:
    """Those that a card may suggest, and for which the site has no code."""
    return sorted(set().union(*map(suggestible, models)) - settings.order_codes.keys())


def epic_order_codes(orders: Sequence[str]) -> Iterator[str]:
    if orders:
        yield "\nOrders that need a preference-list key. Fill these in, in cds.toml\n  [order_codes]"
        system = json.dumps(_PREFERENCE_LIST)
        yield from (f'  {it} = {{ system = {system}, code = "" }}  # {ORDERS[it]}' for it in orders)
