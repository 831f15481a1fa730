"""A blood test's code on a specimen that is not the patient's blood."""

import re

from fhir_mappings.facts import Rejection
from fhir_mappings.resources import Concept, Reference, Resource
from fhir_mappings.shipped import code_key, rows
from models.core.chart import Reason
from models.core.units import CHEMISTRY

_CODED = {code_key(row["system"], row["code"]): row["specimen"] for row in rows("specimens")}
_BLOOD = re.compile(r"\b(serum|plasma|blood)\b", re.IGNORECASE)
_WRITTEN = re.compile(
    r"\b(urine?|csf|cerebrospinal|liquor|pleural|peritoneal|ascit\w+|pericardial|synovial|amniotic"
    r"|dialysate|drain|fluid|stool|fa?eces|saliva|sweat|sputum|semen|marrow|cord blood)\b",
    re.IGNORECASE,
)


def check_specimen(analyte: str, observation: Resource) -> Rejection | None:
    """By the Specimen, where it is at hand, and otherwise by the reference's display."""
    reference = observation.specimen
    if not isinstance(reference, Reference):
        return None
    specimen = observation.target(reference)
    if specimen is not None and isinstance(specimen.type, Concept):
        return check_description(analyte, specimen.type)
    return check_description(analyte, Concept(text=reference.display)) if reference.display else None


def check_unseen(analyte: str, named: Concept, observation: Resource) -> Rejection | None:
    """With no code, only the Specimen can tell the "Creatinine" of blood from that of urine."""
    reference = observation.specimen
    if not (isinstance(reference, Reference) and _is_of_blood(analyte)) or _BLOOD.search(named.words()):
        return None
    if reference.display or observation.target(reference) is not None:
        return None
    return Rejection(Reason.UNSURE_NAME, "it has no known code, and its Specimen was not sent with it")


def _is_of_blood(analyte: str) -> bool:
    return analyte in CHEMISTRY and CHEMISTRY[analyte].specimen == "blood"


def check_description(analyte: str, described: Concept) -> Rejection | None:
    if not _is_of_blood(analyte):
        return None
    coded = (_CODED.get(code_key(coding.system, coding.code)) for coding in described.coding)
    written = _WRITTEN.search(described.words())
    if kind := next(filter(None, coded), written[0].lower() if written else None):
        return Rejection(Reason.OTHER_SPECIMEN, f"its specimen is not the patient's blood ({kind})")
    return None
