"""A model's score written out, so that a reader can work it by hand."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from models.core.model import Model
from models.core.phrases import in_sentence
from models.core.vocabulary import ANALYTES

Values = dict[str, Any]
_RISK = "= 1 ÷ (1 + exp(−log-odds))"


def equation(model: Model) -> list[str]:
    """Empty for a kind that has no closed form. Its model card gives the method."""
    write = _KINDS.get(model.definition.kind)
    return write(msgspec.to_builtins(vars(model)["p"])) if write else []


def leaves(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    """Each value or list of values among some parameters, by its path. A list of tables is left out."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from leaves(inner, f"{path} {key}".strip())
        return
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(it, int | float | str) for it in items):
        yield path, ", ".join(f"{it:.5g}" if isinstance(it, float) else str(it) for it in items)


def _sum(terms: Iterable[tuple[float, str]]) -> str:
    parts = (
        f"{'−' if weight < 0 else '+'} {abs(weight):.6g}" + (words and f" × {words}")
        for weight, words in terms
        if weight
    )
    text = " ".join(parts).removeprefix("+ ")
    return f"−{text[2:]}" if text.startswith("−") else text or "0"


def _named(name: str, unit: str = "") -> str:
    unit = unit or ("years" if name == "age" else ANALYTES[name].unit if name in ANALYTES else "")
    return f"{in_sentence(name)} [{unit}]" if unit else in_sentence(name)


def _linear(p: Values) -> list[str]:
    terms = [(p["intercept"], "")]
    for term in p["terms"]:
        words = _named(term["input"], term.get("unit", ""))
        for limit, function in ("floor", "max"), ("cap", "min"):
            if term.get(limit) is not None:
                words = f"{function}({words}, {term[limit]:g})"
        function = {"log": "ln", "log10": "log₁₀"}.get(term.get("transform", ""), "")
        terms.append((term["weight"], f"{function}({words})" if function else words))
    findings = any(term["input"] not in (*ANALYTES, "age") for term in p["terms"])
    logistic = p["link"] == "logistic"
    return [
        f"{'Log-odds' if logistic else 'Score'} = {_sum(terms)}",
        *[f"Risk {_RISK}"] * logistic,
        *["A finding or a sex is 1 where it holds, and otherwise 0."] * findings,
    ]


def _formula(p: Values) -> list[str]:
    points = p["points"]
    formula = f"({p['formula']})" if points else p["formula"]
    parts = [formula] * (p["formula"] != "0") + ["the points below"] * bool(points)
    lines = [f"{p['name']} = {' + '.join(parts)}"]
    for name, bands in points.items():
        said = (
            ", ".join(map(_band, bands)) if isinstance(bands, list | tuple) else f"{bands:g} where it holds"
        )
        lines.append(f"Points for {name}: {said}")
    units = {name: it if isinstance(it, str) else it.get("unit") for name, it in p["inputs"].items()}
    lines.append(f"Inputs: {', '.join(f'{name} [{unit}]' if unit else name for name, unit in units.items())}")
    return lines + [f"Risk = 1 ÷ (1 + exp(−{p['name']}))"] * (p["link"] == "logistic")


def _band(band: Values) -> str:
    ends = [
        f"{end.replace('_', ' ')} {band[end]:g}" for end in ("below", "up_to") if band.get(end) is not None
    ]
    return f"{band['points']:g} {ends[0] if ends else 'otherwise'}"


def _cirrhosis(p: Values) -> list[str]:
    meld, risk = p["meld"], p["risk_90d"]
    names = {"bilirubin": "bilirubin_total", "creatinine": "creatinine", "inr": "inr"}
    terms = [(meld["constant"], ""), *((meld[key], f"ln({_named(name)})") for key, name in names.items())]
    return [
        f"MELD = {_sum(terms)}",
        f"Each value is at least 1. Creatinine is at most {meld['creatinine_cap']:g}, which dialysis also "
        "gives. MELD is rounded, and held between 6 and 40.",
        f"Log-odds = {_sum([(risk['intercept'], ''), (risk['meld'], 'MELD')])}",
        f"90-day mortality {_RISK}",
    ]


def _hypercalcaemia(p: Values) -> list[str]:
    logged = {
        "alp": f"log₁₀({_named('alp')} ÷ {p['alp_per_king_armstrong']:g})",
        "urea": f"log₁₀({_named('urea')})",
    }
    terms = [(pair, logged.get(name) or _named(name)) for name, pair in p["weights"].items()]
    centres = ", ".join(f"{group} ({x:.4g}, {y:.4g})" for group, (x, y) in p["centres"].items())
    return [
        *(f"DF{axis + 1} = {_sum((pair[axis], words) for pair, words in terms)}" for axis in (0, 1)),
        f"The group is that of the nearest centre: {centres.replace('-', '−')}.",
    ]


def _kawasaki(p: Values) -> list[str]:
    def named(name: str) -> str:
        return "haemoglobin [SDs from the mean for age]" if name.startswith("haemoglobin") else _named(name)

    return [
        *(
            f"{score.capitalize()} = {_sum((weight, named(name)) for name, weight in weights.items())}"
            for score, weights in p["weights"].items()
        ),
        "A sign or fever is 1 where it is present, and otherwise 0. Neutrophils are the segmented ones.",
    ]


def _varices(p: Values) -> list[str]:
    factors = (f"({ratio:.6g} with {in_sentence(name)}, else 1)" for name, ratio in p["odds_ratios"].items())
    return [f"Odds ratio = {' × '.join(factors)}"]


_KINDS: dict[str, Callable[[Values], list[str]]] = {
    "linear": _linear,
    "formula": _formula,
    "cirrhosis": _cirrhosis,
    "hypercalcaemia": _hypercalcaemia,
    "kawasaki": _kawasaki,
    "varices": _varices,
}
