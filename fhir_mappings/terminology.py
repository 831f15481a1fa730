"""Which analyte, finding or order a code stands for."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from msgspec import Struct

from fhir_mappings.cache import Cache
from fhir_mappings.names import name_of_test, words_of
from fhir_mappings.resources import Concept
from fhir_mappings.shipped import (
    ATC,
    ICD9,
    ICD10,
    ICD10_NATIONAL,
    ICD10CM,
    ICD10GM,
    ICD10PCS,
    OURS,
    code_key,
    code_keys,
    rows,
)
from fhir_mappings.units import Units
from models.core.units import add_analyte
from models.core.vocabulary import ANALYTES, FINDINGS, ORDERS, SHIPPED, Analyte

Key = tuple[str, str]  # system and code

TEXT = "text"  # the system under which a site maps a concept's text, where it has no code
IGNORE = "ignore"  # what a site maps a code to, to refuse it

_FINDING_ROWS = {row["name"]: row for row in rows("findings")}
_DRUGS = {row["name"]: re.compile(rf"\b({row['words']})\b") for row in rows("drugs")}
MEDICINES = frozenset(_DRUGS.keys() & FINDINGS.keys())
PLAIN_D, CALCIUM_OR_D = "plain_vitamin_d", "calcium_or_vitamin_d"
_MORE_THAN_D = re.compile(rf"{_DRUGS[CALCIUM_OR_D].pattern}|\b(calc|ca\b|active|\w*hydroxy)")
KEPT_ONCE_ENDED = frozenset(name for name, row in _FINDING_ROWS.items() if row["once_ended"] == "keep")

# Words that turn a drug's name into something other than taking it.
_NOT_TAKEN = re.compile(
    r"\b(no|not|non|without|stop\w*|hold|held|avoid|discontinu\w+|allerg\w+|revers\w+|level|placebo)\b"
)
# Forms and routes by which little of a drug reaches the blood. A gel capsule is swallowed.
ON_THE_SURFACE = re.compile(
    r"\b(topical|(?<!soft )(?<!liquid )gel(?! ?cap)|cream|ointment|ophthalmic|eye|6064005|54485002)\b",
    re.IGNORECASE,
)


class Code(Struct, frozen=True):
    """One thing that a code stands for."""

    name: str
    fallback: bool = False
    local: bool = False
    unit: str = ""  # of a site's code, for values sent without one
    only_orders: bool = False  # "colonoscopy planned" asks for one, and does not say that one was done


def sources(finding: str) -> tuple[str, list[str]]:
    """The resource type that a finding mainly comes from, and the others worth searching."""
    if finding.startswith("ordered_"):
        return "MedicationRequest" if finding.removeprefix("ordered_") in _DRUGS else "ServiceRequest", []
    row = _FINDING_ROWS.get(finding, {"main_source": "Observation", "other_sources": ""})
    return row["main_source"], row["other_sources"].split()


class Terminology:
    """The shipped tables, with a site's own codes and units laid over them."""

    def __init__(self) -> None:
        self.units = Units()
        self.own_analytes: dict[str, tuple[Analyte, float]] = {}  # each with its molar mass
        # Apart from `codes`: a result that bears the code of a site's order set is not that analyte.
        self.own_orders: dict[Key, set[str]] = {}
        self.codes: dict[Key, list[Code]] = defaultdict(list)
        self.look_alikes = {code_key(row["system"], row["code"]): row for row in rows("look_alikes")}
        for name in (*ANALYTES, *FINDINGS):
            if name in SHIPPED:
                self.codes[code_key(OURS, name)].append(Code(name))
        for table in ("analyte_codes", "finding_codes", "order_codes"):
            for row in rows(table):
                for key in code_keys(row["system"], row["code"]):
                    self.codes[key] += [
                        Code(name, row.get("use") == "fallback", only_orders=table == "order_codes")
                        for name in row["name"].split()
                    ]
        self.codes = dict(self.codes)
        orders = rows("orders")
        self._contains = {row["name"]: row["contains"].split() for row in orders}
        self._test_names = [(row["name"], set(map(name_of_test, row["words"].split("|")))) for row in orders]
        # The names that each concept stands for. The sets are shared, so callers must not change them.
        self.findings = Cache(self._findings)
        self.drugs = Cache(self._drugs)
        self.tests = Cache(self._tests)

    def define(self, analyte: Analyte, molar_mass: float) -> None:
        add_analyte(analyte, molar_mass)
        self.own_analytes[analyte.name] = analyte, molar_mass
        self.codes[code_key(OURS, analyte.name)] = [Code(analyte.name)]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker process must learn the site's analytes too."""
        vars(self).update(state)
        for analyte, molar_mass in self.own_analytes.values():
            add_analyte(analyte, molar_mass)

    def meanings(self, concept: Concept) -> list[Code]:
        """All that a concept's codes stand for. A site's word on any of them overrules ours."""
        keys = [code_key(coding.system, coding.code) for coding in concept.coding]
        found = [code for key in keys for code in self._lookup(key)]
        if not any(key in self.look_alikes for key in keys):  # a urine calcium may be called "Calcium" too
            found += self.codes.get((TEXT, concept.text.strip().casefold()), ())
        local = [code for code in found if code.local]
        return local or found

    def _lookup(self, key: Key) -> list[Code]:
        system, code = key
        if system not in (ICD10, ICD10CM, ICD10GM, ICD10_NATIONAL, ICD9, ICD10PCS, ATC):
            return self.codes.get(key, [])
        # In a classification a code covers those below it, and the most specific row decides.
        for length in range(min(len(code), 8), 2, -1):
            # Past four characters each country has its own meanings, and our longer rows have the US one.
            shared = system == ICD10CM or (length <= 4 and system in (ICD10GM, ICD10_NATIONAL))
            for edition in (system, ICD10) if shared else (system,):
                stem = (edition, code[:length])
                if stem in self.codes or stem in self.look_alikes:
                    return self.codes.get(stem, [])
        return []

    def look_alike(self, concept: Concept) -> dict[str, str] | None:
        """The row of a code that we refuse on purpose."""
        keys = (code_key(coding.system, coding.code) for coding in concept.coding)
        return next((self.look_alikes[key] for key in keys if key in self.look_alikes), None)

    def _findings(self, concept: Concept) -> set[str]:
        return {code.name for code in self.meanings(concept) if not code.only_orders} & FINDINGS.keys()

    def _drugs(self, concept: Concept) -> set[str]:
        """By code, or by a clear name where no code is known."""
        text = " ".join(words_of(concept.words()))
        if ON_THE_SURFACE.search(text):
            return set()
        if (found := self.meanings(concept)) or self.look_alike(concept):
            names = [code.name for code in found if code.name in _DRUGS]
        else:
            names = (
                [] if _NOT_TAKEN.search(text) else [name for name, it in _DRUGS.items() if it.search(text)]
            )
        is_plain = names.count(PLAIN_D) == names.count(CALCIUM_OR_D) and not (
            PLAIN_D in names and _MORE_THAN_D.search(_DRUGS[PLAIN_D].sub("", text))
        )
        return {name for name in names if is_plain or name != PLAIN_D}

    def _tests(self, concept: Concept) -> set[str]:
        """The orders that a concept names, and those within them. Text counts only if it is just a name."""
        names = {code.name for code in self.meanings(concept)}
        names.update(*(self.own_orders.get(code_key(it.system, it.code), ()) for it in concept.coding))
        if not names and not self.look_alike(concept):
            texts = {name_of_test(text) for text in concept.words().split("; ")}
            names = {name for name, known in self._test_names if texts & known}
        names |= {ANALYTES[name].ordered_as for name in names & ANALYTES.keys()}
        names |= {part for name in names for part in self._contains.get(name, ())}
        return names & ORDERS.keys()

    def codes_for(self, name: str) -> Iterator[Key]:
        return iter(self._keys_by_name.get(name, ()))

    @cached_property
    def _keys_by_name(self) -> dict[str, list[Key]]:
        keys = defaultdict(list)
        for key, codes in self.codes.items():
            for name in {code.name for code in codes}:
                keys[name].append(key)
        return keys
