"""The FHIR searches that supply the models' inputs."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from math import inf
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from fhir_mappings.facts import LOGICAL, logical_id
from fhir_mappings.resources import Resource
from fhir_mappings.shipped import LOINC, OURS, SNOMED, rows
from fhir_mappings.terminology import TEXT, Key, Terminology, sources
from models.core.model import Input
from models.core.vocabulary import ANALYTES

# Encoded. It leaves room in a URL of 2,000 characters for the base, the patient, a date and a page size.
MAX_CODES_LENGTH = 1_600

_FINDINGS_PANEL = "examination"
_BEDSIDE = (_FINDINGS_PANEL, "temperature", "circulation")
_UNUSUAL = "local"
COMPONENTS = "components"
LABORATORY, REPORTS, IDENTIFIER = HIDING_PLACES = "laboratory", "reports", "identifier"
BY_IDENTIFIER = "subject:identifier"
# US Core lets a server insist on this parameter. These are all but `proposal` and `option`.
_INTENTS = "order,plan,original-order,reflex-order,filler-order,instance-order"
# Conditions and medicines that began long ago may still hold, and few carry the date that a search matches.
_DATE_PARAMETERS = {"Observation": "date", "Encounter": "date", "QuestionnaireResponse": "authored"}
_DATE_PARAMETERS |= {"ServiceRequest": "authored", "MedicationAdministration": "effective-time"}
_STATUSES = {"ServiceRequest": "active,completed"}
# A ward repeats these daily, so each gets a search of its own when a long one is divided.
_DAILY = (
    "calcium_total",
    "albumin",
    "haemoglobin",
    "mcv",
    "platelets",
    "creatinine",
    "sodium",
    "temperature",
)
# A long search is also cut at these ages, in days. Results are densest near today.
_CUTS_BY_CODE, _CUTS_OF_ALL = (365,), (7, 30, 90, 365)
_LATELY_DAYS = 31  # an order for a medicine that is no longer active matters only if it is this recent
_SHORT_DAYS = 200  # results with windows up to this are searched for apart from those with longer ones


class Search(Struct, frozen=True):
    """A search for one patient. The caller adds `patient`, and the date where it can."""

    key: str  # the prefetch key
    resource_type: str
    parameters: dict[str, str]  # not yet URL-encoded
    names: frozenset[str]  # the inputs that it supplies
    days: float | None  # the longest of their windows; None for all time
    date_parameter: str | None
    essential: frozenset[str]  # of `names`, those that are unavailable if it fails
    # It only adds to the others. Some servers refuse it, or ignore its parameters, and that hides no card.
    optional: bool = False
    codes: Mapping[str, Set[str]] = {}  # of a search by code: each token, and the names that it supplies
    until_days: float = 0  # it leaves results newer than this to another search
    sample_pages: int = 0  # where it only looks for what a server hides: how many pages it reads

    def could_find(self, resource: Resource) -> bool:
        """False for what shows that the server has ignored a parameter."""
        if resource.resourceType != self.resource_type:
            return True
        if BY_IDENTIFIER in self.parameters:
            return bool(
                resource.subject
                and logical_id(resource.subject.identifier) == LOGICAL + self.parameters[BY_IDENTIFIER]
            )
        return bool(resource.component) or "component-code" not in self.parameters


def searches(
    inputs: Iterable[Input], terminology: Terminology, usual: Iterable[str] | None = ()
) -> list[Search]:
    """With `usual` inputs, a key stands for the same codes whichever models run, and others get new keys.

    So do a site's own codes. A client that still has older templates then leaves a key out, which shows.
    It does not send a search that looks whole and lacks some codes.
    With None, all codes are under such a key.
    """
    is_by_panel, prefix = usual == (), "results" if usual is None else _UNUSUAL
    usual = frozenset(usual or ())
    windows: dict[str, list[float | None]] = defaultdict(list)
    for item in inputs:
        windows[item.name].append(item.days)
    panels: dict[str, list[str]] = defaultdict(list)
    by_type: dict[str, set[str]] = defaultdict(set)
    main: dict[str, str] = {}
    for name in sorted(usual | windows.keys()):
        main[name], others = ("Observation", []) if name in ANALYTES else sources(name)
        for kind in (main[name], *others):
            if kind == "Observation":
                panel = ANALYTES[name].panel if name in ANALYTES else _FINDINGS_PANEL
                panels[panel if name in usual or is_by_panel else _UNUSUAL].append(name)
            elif name in windows:
                by_type[kind].add(name)
    unusual = panels.pop(_UNUSUAL, [])
    every = sorted({*unusual, *(name for names in panels.values() for name in names)})
    tokens = {panel: _tokens(names, terminology, local=False) for panel, names in panels.items()}
    for row in rows("panels"):  # whose results may be their components
        if row["panel"] in tokens:
            tokens[row["panel"]][row["code"]] = set(panels[row["panel"]]) & ANALYTES.keys()
    own = _tokens(unusual, terminology, local=False) | _tokens(every, terminology, local=True)
    tokens[f"{prefix}{zlib.crc32(' '.join(sorted(own)).encode()):08x}"] = own

    def search(
        key: str, kind: str, parameters: dict[str, str], names: Iterable[str], codes: Mapping[str, Set[str]]
    ) -> Search:
        names = frozenset(names)
        spans = [days for name in names for days in windows[name]]
        days = None if None in spans else max(days for days in spans if days is not None)
        essential = frozenset(name for name in names if main[name] == kind)
        return Search(key, kind, parameters, names, days, _DATE_PARAMETERS.get(kind), essential, codes=codes)

    found = []
    for panel, codes in sorted(tokens.items()):
        for key, batch in _batches(panel, codes):
            if supplies := windows.keys() & set().union(*batch.values()):
                found.append(search(key, "Observation", {"code": ",".join(batch)}, supplies, batch))
    measured = [it for it in every if is_laboratory(it)]
    parts = _tokens(measured, terminology, local=False) | _tokens(measured, terminology, local=True)
    for key, batch in _batches(
        COMPONENTS, {code: names for code, names in parts.items() if not code.isdigit()}
    ):
        if supplies := windows.keys() & set().union(*batch.values()):
            asked = search(key, "Observation", {"component-code": ",".join(batch)}, supplies, batch)
            found.append(replace(asked, essential=frozenset(), optional=True))
    # These are not filtered by code: servers cannot match a branch of ICD, or a drug behind a reference.
    for kind, supplied in sorted(by_type.items()):
        parameters = {"intent": _INTENTS} if kind == "MedicationRequest" else {}
        parameters |= {"status": _STATUSES[kind]} if kind in _STATUSES else {}
        found.append(search(f"{kind[0].lower()}{kind[1:]}s", kind, parameters, supplied, {}))
    return found


def narrowed(asked: Sequence[Search], days: Mapping[str, float] | None) -> Iterator[Search]:
    """The fewest and smallest searches that stand in for these, each kept to its `names`.

    A template must serve every patient, and cannot say how far back to look. `days` has each name's
    window, or is None where the chart may be of any time.
    """
    groups: dict[tuple[str, bool, int], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for search in asked:
        for token, names in search.codes.items():
            for name in search.names & names:
                reach = 2 if days is None or days[name] == inf else int(days[name] > _SHORT_DAYS)
                # Few results are components, so those need only one search.
                groups[min(search.parameters), search.optional, 0 if search.optional else reach][token].add(
                    name
                )
        if days is not None and search.resource_type == "MedicationRequest":
            yield replace(search, parameters=search.parameters | {"status": "active,unknown"}, days=None)
            yield replace(search, days=_LATELY_DAYS, date_parameter="authoredon")
        elif not search.codes:
            yield search if days is not None else replace(search, days=None)
    for (parameter, optional, _), tokens in groups.items():
        for _, batch in _batches(parameter, tokens):
            yield _by_code(parameter, batch, days, optional)


def divided(search: Search, days: Mapping[str, float] | None) -> list[Search]:
    """A long search as several that can run at once, by test and by date.

    Pages can only come one after another, and HAPI takes half a second over the second.
    """
    if not search.codes:
        return _by_date(search, _CUTS_OF_ALL) if search.key == LABORATORY else []
    parts: dict[str, dict[str, Set[str]]] = defaultdict(dict)
    for token, names in search.codes.items():
        parts[min(names) if len(names) == 1 and min(names) in _DAILY else ""][token] = names
    by_test = (_by_code(min(search.parameters), it, days, search.optional) for it in parts.values())
    return [part for it in by_test for part in _by_date(it, _CUTS_BY_CODE)]


def _by_date(search: Search, cuts: Sequence[float]) -> list[Search]:
    ages = [0, *(it for it in cuts if search.days is not None and 1.5 * it < search.days)]
    return [
        replace(search, until_days=newest, days=oldest)
        for newest, oldest in zip(ages, [*ages[1:], search.days], strict=True)
    ]


def _by_code(
    parameter: str, codes: Mapping[str, Set[str]], days: Mapping[str, float] | None, optional: bool
) -> Search:
    names = frozenset[str]().union(*codes.values())
    longest = inf if days is None else max(days[name] for name in names)
    since = None if longest == inf else longest
    parameters = {parameter: ",".join(codes)}
    return Search(parameter, "Observation", parameters, names, since, "date", names, optional, codes)


def wide_searches(usual: Sequence[Search]) -> list[Search]:
    """For what no code finds: results known only by name, and reports that hold or withdraw results."""
    results = [
        it
        for it in usual
        if it.resource_type == "Observation" and it.days and not it.names.isdisjoint(ANALYTES)
    ]
    names = frozenset(name for it in results for name in it.names)
    days = max((it.days or 0 for it in results), default=0)
    return [
        Search(key, kind, parameters, names, days, "date", frozenset(), True)
        for key, kind, parameters in (
            (LABORATORY, "Observation", {"category": "laboratory"}),
            (REPORTS, "DiagnosticReport", {"category": "LAB"}),
        )
        if names
    ]


def is_laboratory(name: str) -> bool:
    return name in ANALYTES and ANALYTES[name].panel not in _BEDSIDE


def _tokens(names: Iterable[str], terminology: Terminology, local: bool) -> dict[str, set[str]]:
    """The site's search tokens or ours, and the names that each supplies."""
    tokens = defaultdict(set)
    for name in names:
        for key in terminology.codes_for(name):
            if any(it.local for it in terminology.codes[key]) == local and (
                token := _token(name, key, terminology)
            ):
                tokens[token].add(name)
    return tokens


def _batches(key: str, tokens: dict[str, set[str]]) -> Iterator[tuple[str, dict[str, set[str]]]]:
    """Each short enough for a URL, with its prefetch key."""
    batches: list[dict[str, set[str]]] = [{}]
    length = 0
    for token, names in tokens.items():
        size = len(quote(f"{token},", safe=""))
        if length + size > MAX_CODES_LENGTH and batches[-1]:
            batches.append({})
            length = 0
        batches[-1][token] = names
        length += size
    return ((f"{key}{number}" if number > 1 else key, it) for number, it in enumerate(batches, 1) if it)


def _token(name: str, key: Key, terminology: Terminology) -> str | None:
    system, code = key
    escaped = re.sub(r"([\\,|$])", r"\\\1", code)
    if any(meaning.local for meaning in terminology.codes[key]):
        return None if system == TEXT else f"{system}|{escaped}"
    if system == OURS:
        return code if name not in ANALYTES or ANALYTES[name].own_code else None
    # A bare code matches in any system. It is a quarter of the length, and the reader checks the system.
    if system == LOINC or (system == SNOMED and (name in ANALYTES or sources(name)[0] == "Observation")):
        return code
    return None
