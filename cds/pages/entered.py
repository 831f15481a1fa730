"""Every finding entered by hand. It is the way back to one that has stopped its card."""

from uuid import UUID

from starlette.responses import Response

from cds.pages.site import PageError, Visit
from cds.pages.worklist import Choice, subject_of
from cds.store.database import Connection
from cds.store.record import entries
from cds.store.record.audit import Viewer, record_patient_access

PATH = "/worklist/findings"
PAGE = 50


async def entered_page(visit: Visit, viewer: Viewer) -> Response:
    if "withdraw" in visit.form:
        return await _withdraw(visit, viewer)
    if visit.posted:
        return visit.redirect(Choice.sent(visit, viewer).on(PATH))
    visit.recall(subject_of(viewer))
    choice = Choice.of(visit.request.query_params)
    words = choice.words(visit, viewer)

    def page(connection: Connection) -> Response:
        found = entries.newest(connection, words, choice.after, PAGE + 1)
        record_patient_access(connection, viewer, "list", [(it.server, it.patient) for it in found[:PAGE]])
        return visit.render(
            "entered.html",
            choice=choice,
            words=words,
            found=found[:PAGE],
            after=found[PAGE - 1].entry.id if found[PAGE:] else None,
            ticket=visit.ticket(subject_of(viewer)),
        )

    return await visit.site.query(page)


async def _withdraw(visit: Visit, viewer: Viewer) -> Response:
    visit.require_ticket(subject_of(viewer))
    try:
        entry, row = UUID(visit.form["withdraw"]), int(visit.form.get("row", 0))
    except ValueError:
        raise PageError(400, "This form cannot be read", "Open the page again.") from None

    def withdraw(connection: Connection) -> None:
        record_patient_access(
            connection, viewer, "withdraw", entries.withdraw(connection, str(entry), viewer.name)
        )

    await visit.site.change(withdraw)
    return visit.redirect(f"{visit.here(form=visit.keep(subject_of(viewer), {'row': str(row)}))}#withdrawn")
