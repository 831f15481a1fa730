"""Where each page lives."""

from starlette.responses import Response
from starlette.routing import BaseRoute

from cds.hook_service.service import Service
from cds.pages import entered, worklist
from cds.pages.assets import asset
from cds.pages.auth.staff import for_staff
from cds.pages.calculator import calculator_page, calculators_page
from cds.pages.explanation import card_page
from cds.pages.monitoring import monitoring_page
from cds.pages.site import Visit, site_of

_WITH_FORM = ("GET", "POST")


def page_routes(service: Service) -> list[BaseRoute]:
    site = site_of(service)
    routes: list[BaseRoute] = [
        site.route("/", _home),
        site.route("/static/{name}", _asset),
        site.route("/explain/{token}", card_page, _WITH_FORM),
        site.route("/calculators", calculators_page),
        site.route("/calculators/{model}", calculator_page, _WITH_FORM),
        site.route("/worklist", for_staff("worklist", worklist.worklist_page), _WITH_FORM),
        site.route("/worklist/export", for_staff("worklist", worklist.export), ["POST"]),
        site.route(entered.PATH, for_staff("worklist", entered.entered_page), _WITH_FORM),
        site.route("/worklist/{entry:int}", for_staff("worklist", worklist.entry_page), _WITH_FORM),
        site.route("/monitoring", for_staff("monitoring", monitoring_page)),
    ]
    # Authlib is slow to import, so only a site that uses it pays.
    if site.settings.oidc:
        from cds.pages.auth.sign_in import sign_in_routes

        routes += sign_in_routes(site, site.settings.oidc)
    if site.settings.smart_apps:
        from cds.pages.auth.smart_launch import smart_routes

        routes += smart_routes(site)
    return routes


async def _asset(visit: Visit) -> Response:
    return asset(visit.request.path_params["name"])


async def _home(visit: Visit) -> Response:
    return visit.redirect("/calculators")
