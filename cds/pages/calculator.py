"""A calculator for each model, with no EHR. Values come by POST and are not kept."""

from operator import attrgetter

from starlette.responses import Response

from cds.pages.calculator_form import CalculatorForm
from cds.pages.report import Report
from cds.pages.site import PageError, Visit


async def calculators_page(visit: Visit) -> Response:
    models = sorted(visit.site.service.active.live.values(), key=attrgetter("definition.card.title"))
    return await visit.site.compute(lambda: visit.render("calculators.html", models=models))


async def calculator_page(visit: Visit) -> Response:
    model = visit.site.service.active.live.get(visit.request.path_params["model"])
    if model is None:
        raise PageError(
            404,
            "There is no such calculator",
            "The model may be silent or switched off here.",
            link=("See the calculators", "/calculators"),
        )

    if visit.posted:
        # What has been typed keeps its unit, so that a switch never changes what a number means.
        form = {key: it for key, it in visit.form.items() if visit.form.get(key.removesuffix(".unit"))}
        if "switch" not in form:
            form |= {
                key: it for key, it in visit.form.items() if key.endswith(".unit") and "when." not in key
            }
        form |= {name: "" for name in model.explain.presumed if visit.form.get(name) == ""}
        kept = visit.here(form=visit.keep("calculator", {"units": ""} | form))
        return visit.redirect(kept + ("#units" if "switch" in form else "#answer"))
    visit.recall("calculator")

    def page() -> Response:
        form = visit.form
        asked = form.get("switch") or form.get("units") or visit.request.query_params.get("units")
        sheet = CalculatorForm(model, "si" if asked == "si" else "us")
        report = None
        if form:
            chart = sheet.chart(form, visit.now)
            if "switch" in form and not sheet.age.text:
                sheet.age.error = ""
            elif not sheet.errors:
                report = Report(model, model.explain.answer(chart), sheet.unused(chart))
        status = 422 if sheet.errors else 200
        return visit.render("calculator.html", status, model=model, sheet=sheet, report=report)

    return await visit.site.compute(page)
