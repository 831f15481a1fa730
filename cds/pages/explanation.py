"""Why a model said what it did, with a form to record findings and to try other values."""

from uuid import UUID

from starlette.responses import Response

from cds.pages.case import Case
from cds.pages.report import Verdict
from cds.pages.site import PageError, Visit
from cds.pages.wording import describe_patient
from cds.store.database import Connection
from cds.store.record import entries
from cds.store.record.audit import Viewer, record_access
from cds.store.record.cards import stored_card, want_again
from cds.store.record.evaluations import Evaluation
from models.core.assessment import Assessment


async def card_page(visit: Visit) -> Response:
    token, site = visit.request.path_params["token"], visit.site
    visit.recall(token)
    if (card := site.service.links.card(token, 0)) is None:
        raise expired_link()
    # A form that was opened in time may be sent after its link has run out.
    if not (visit.holds_ticket(token) or site.service.links.card(token, visit.now)):
        return await _expired_page(visit, UUID(card))

    def page(connection: Connection) -> Response:
        if (stored := stored_card(connection, UUID(card))) is None:
            raise not_on_record()
        return explain(visit, connection, stored.evaluation, Viewer(stored.user, "card-link"), token)

    return await (site.change if visit.posted else site.query)(page)


async def _expired_page(visit: Visit, card: UUID) -> Response:
    """It shows nothing of the patient. A new link comes only through the EHR, which knows who is asking."""
    if visit.form.get("action") == "show-again":
        if not await visit.site.change(lambda connection: want_again(connection, card)):
            raise not_on_record()
        return visit.redirect(visit.here(asked="yes"))
    asked = "asked" in visit.request.query_params and not visit.posted
    return await visit.site.compute(lambda: visit.render("expired.html", 200 if asked else 403, asked=asked))


def expired_link() -> PageError:
    return PageError(
        403,
        "This link has expired or is not valid",
        "A link works for 15 minutes. Open Labcards again from the patient's chart.",
    )


def not_on_record() -> PageError:
    return PageError(
        404,
        "This assessment is not on record",
        "It has been erased, or it is still waiting to be stored after a database fault.",
    )


def explain(
    visit: Visit,
    connection: Connection,
    evaluation: Evaluation,
    viewer: Viewer,
    subject: str,
    name: str = "",
    template: str = "explanation.html",
    **more: object,
) -> Response:
    """The page for someone who may see all of `evaluation`. Of several models, it first lists them.

    Call it for a POST from `Site.change`.
    """
    chosen = visit.request.query_params.get("model")
    assessments = [it for it in evaluation.assessments if chosen in (None, it.model)]
    if chosen and not assessments:
        raise PageError(404, "This link does not cover that model", "Open Labcards again from the chart.")
    chart = evaluation.chart
    context = {"chart": chart, "person": describe_patient(chart), "name": name} | more

    def case_of(recorded: Assessment) -> Case:
        model = visit.site.service.runtime.registry.model(recorded.model, recorded.version)
        return Case(connection, model, evaluation, recorded)

    if len(assessments) != 1:
        cases = list(map(case_of, assessments))
        record_access(connection, viewer, "view", [evaluation.id])
        verdicts = [Verdict(case.model, case.assessment) for case in cases]
        order = ("critical", "warning", "info", "unchecked", "none")
        verdicts.sort(key=lambda it: (order.index(it.level), not it.unchecked, not it.assessment.applies))
        return visit.render("overview.html", 200, verdicts=verdicts, **context)

    if visit.posted:
        visit.require_ticket(subject)
        entries.lock(connection, evaluation.server, chart.patient)
    case = case_of(assessments[0])
    case.read(visit.form)
    if visit.posted:
        return visit.redirect(visit.here(form=visit.keep(subject, case.act(connection, viewer))) + "#answer")
    record_access(connection, viewer, "try" if case.tried else "view", [evaluation.id])
    # A link's ticket is not renewed, or the link would never run out.
    ticket = visit.ticket(subject, renew=viewer.access in ("sign-in", "loopback"))
    return visit.render(
        template,
        422 if case.errors else 200,
        case=case,
        report=case.report(),
        recorded=Verdict(case.model, case.recorded),
        standing=Verdict(case.model, case.assessment),
        stamp={"ticket": ticket, "once": visit.once, "seen": case.seen},
        subject=subject,
        viewer=viewer,
        several=len(evaluation.assessments) > 1,
        **context,
    )
