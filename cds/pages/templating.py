"""The templates, which escape everything that is not marked as markup."""

from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from cds.pages.assets import asset_path
from cds.pages.wording import ago, answer, result_name
from models.core.scores import figure, percent, two_places
from models.core.vocabulary import label


def moment(when: float | datetime) -> str:
    """In the server's time zone, which it names."""
    instant = when if isinstance(when, datetime) else datetime.fromtimestamp(when, UTC)
    return instant.astimezone().strftime("%Y-%m-%d %H:%M %Z")


def environment() -> Environment:
    templates = Environment(
        loader=PackageLoader("cds.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(
        ago=ago,
        answer=answer,
        asset=asset_path,
        figure=figure,
        label=label,
        moment=moment,
        percent=percent,
        result_name=result_name,
        signed=lambda value: "+" * (round(value, 2) > 0) + two_places(value),
        two_places=two_places,
        thousands="{:,}".format,
    )
    return templates
