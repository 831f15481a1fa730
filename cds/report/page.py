"""A report as one HTML file that needs nothing else. It needs no `fit` extra."""

import math
from datetime import UTC, datetime

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from models.core.scores import figure, percent
from models.core.text import in_order
from models.estimates import Estimate


def render_page(package: str, template: str, **values: object) -> str:
    """A template in `package`, which may extend `layout.html` and import `parts.html`."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(name, ".") for name in (package, "cds.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "figure": _figure,
        "interval": _interval,
        "whole": "{:,}".format,
        "number": figure,
        "percent": percent,
    }
    today = datetime.now(UTC).astimezone().date()
    return in_order(templates.get_template(template).render(values, today=today))


def _figure(estimate: Estimate | None, form: str) -> str:
    return (
        "–"
        if estimate is None or math.isnan(estimate.value)
        else format(estimate.value, form).replace("-", "−")
    )


def _interval(estimate: Estimate | None, form: str) -> str:
    if estimate is None or math.isnan(estimate.low):
        return ""
    return f"{format(estimate.low, form).rstrip('%')} to {estimate.high:{form}}".replace("-", "−")
