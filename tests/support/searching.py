"""FHIR's rules for a search, over resources in memory."""

from urllib.parse import parse_qsl, urlsplit


def _codes(*concepts):
    return {coding.get("code") for concept in concepts for coding in concept.get("coding", ())}


def matches(resource, name, wanted):
    tokens, subject = {it.rpartition("|")[2] for it in wanted.split(",")}, resource.get("subject", {})
    found = {
        "patient": lambda: {subject.get("reference", "").removeprefix("Patient/")},
        "subject:identifier": lambda: {subject.get("identifier", {}).get("value")},
        "identifier": lambda: {it["value"] for it in resource.get("identifier", ())},
        "code": lambda: _codes(resource.get("code", {})),
        "component-code": lambda: _codes(*(part["code"] for part in resource.get("component", ()))),
        "category": lambda: _codes(*resource.get("category", ())),
        "status": lambda: {resource.get("status")},
        "intent": lambda: {resource.get("intent")},
    }
    if wanted.startswith("le") and name == "date":
        return resource.get("effectiveDateTime", "9")[:10] <= wanted[2:]
    if wanted.startswith("ge") and name != "_lastUpdated":
        period = resource.get("period", {})
        times = [resource[it] for it in ("effectiveDateTime", "authoredOn", "authored") if it in resource]
        return min(times, default=period.get("end", "9") if period else "") >= wanted[2:]
    return name not in found or not tokens.isdisjoint(found[name]())


def answer(resources, url, size=200):
    """A resource, a page of a search, or None for what is not there."""
    path, asked = urlsplit(url).path, parse_qsl(urlsplit(url).query)
    if "/" in path:
        return next((it for it in resources if f"{it['resourceType']}/{it['id']}" == path), None)
    found = [
        it for it in resources if it["resourceType"] == path and all(matches(it, *pair) for pair in asked)
    ]
    start = int(dict(asked).get("start", 0))
    more = [{"relation": "next", "url": f"{url.partition('&start')[0]}&start={start + size}"}]
    return {
        "resourceType": "Bundle",
        "total": len(found),
        "link": more * (start + size < len(found)),
        "entry": [{"resource": it} for it in found[start : start + size]],
    }
