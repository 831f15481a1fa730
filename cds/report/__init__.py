"""Reports in HTML. Only the validation report needs the `fit` extra."""

from typing import TYPE_CHECKING

from cds.report.page import render_page
from models.core.definition import ModelCard

if TYPE_CHECKING:
    from models.fitting.validation import Validation


def render(validation: "Validation", card: ModelCard | None = None) -> str:
    """The validation report. It holds counts and rates, and no patient's id or values."""
    from cds.report.figures import figures

    return render_page("cds.report", "report.html", v=validation, card=card, figures=figures(validation))
