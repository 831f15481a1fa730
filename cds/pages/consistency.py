"""Typed values that cannot all be true. Impossible numbers are refused, and other answers are questioned."""

from collections.abc import Iterator, Mapping

from cds.pages.fields import Field, Typed
from models.cirrhosis.history import SIGNS
from models.core.chart import Sex
from models.core.phrases import in_sentence

_ENDOSCOPIC = ("red_colour_signs", "large_varices", "portal_gastropathy", "oesophageal_varices")
SEEN_AT = dict.fromkeys(_ENDOSCOPIC, "upper_endoscopy") | {"coronary_abnormality": "echocardiogram"}

# The first cannot be present without the second.
_NEEDS = (
    *SEEN_AT.items(),
    *((grade, sign) for sign, grade in SIGNS.items()),
    ("red_colour_signs", "oesophageal_varices"),
    ("large_varices", "oesophageal_varices"),
    ("variceal_banding", "upper_endoscopy"),
    ("variceal_rebleeding", "variceal_bleeding"),
    ("variceal_bleeding", "gi_bleeding"),
    ("oesophageal_varices", "portal_hypertension"),
    ("bacterial_peritonitis", "ascites"),
    ("cirrhosis", "chronic_liver_disease"),
    ("metastatic_cancer", "cancer"),
    ("dialysis", "kidney_disease"),
)
_EXCLUSIVE = (("heavy_periods", "menopause"), ("pregnancy", "menopause"))
_FEMALE = ("pregnancy", "heavy_periods", "menopause")
_CELLS = ("lymphocytes", "monocytes", "eosinophils", "basophils")
_ROUNDING = 1.03  # of a sum of rounded parts
_CALCIUM_MG_DL_PER_MMOL_L = 4.008


def cross_check(fields: Mapping[str, Field], typed: Mapping[str, Typed], sex: Sex | None = None) -> None:
    """Set `error` or `doubt` on the fields of one moment, which both mappings hold by name."""
    least = {name: 0 if it.comparator == "<" else it.value for name, it in typed.items()}
    most = {name: it.value for name, it in typed.items() if it.comparator != ">"}
    for name, error in _impossible(least, most):
        fields[name].error = error
    for name, doubt in _contradictions(least, sex):
        fields[name].doubt = fields[name].doubt or doubt


def _cells(least: Mapping[str, float], form: str) -> tuple[str, float]:
    """The largest part of a differential, and its sum. Neutrophils may take in the bands."""
    parts = {it: least.get(f"{it}_{form}", 0) for it in ("neutrophils", "segmented", "bands", *_CELLS)}
    granulocytes = max(parts["neutrophils"], parts["segmented"] + parts["bands"])
    return f"{max(parts, key=parts.__getitem__)}_{form}", granulocytes + sum(parts[it] for it in _CELLS)


def _impossible(least: Mapping[str, float], most: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    largest, total = _cells(least, "pct")
    if total > 100 * _ROUNDING:
        yield largest, f"The differential adds up to {total:g}%. It cannot pass 100%."
    largest, total = _cells(least, "abs")
    if "wbc" in most and total > most["wbc"] * _ROUNDING + 0.1:
        yield largest, f"The cell counts add up to {total:g}, more than the {most['wbc']:g} white cells."
    if least.get("calcium_ionised", 0) * _CALCIUM_MG_DL_PER_MMOL_L > most.get("calcium_total", 100):
        yield "calcium_ionised", "It cannot be more than the total calcium. Check both units."


def _contradictions(values: Mapping[str, float], sex: Sex | None) -> Iterator[tuple[str, str]]:
    for name, needed in _NEEDS:
        if values.get(needed) == 0 and values.get(name):
            yield name, f"This contradicts No for {in_sentence(needed)}."
        elif values.get(needed) == 0 and name in values and SEEN_AT.get(name) == needed == "upper_endoscopy":
            yield name, "Only an endoscopy can show this, and you answered that there was none."
    for name, other in _EXCLUSIVE:
        if values.get(name) and values.get(other):
            yield name, f"This contradicts Yes for {in_sentence(other)}."
    for name in _FEMALE:
        if sex == "male" and values.get(name):
            yield name, "This contradicts the sex that you chose."
    if values.get("fever") == 0 and values.get("temperature", 0) >= 38:
        yield "fever", "This contradicts the temperature."
