from pathlib import Path

from models.catalogue import shipped
from models.describe import describe, page

PAGE = Path(__file__).resolve().parents[2] / "docs" / "models.md"


def test_the_page_is_current():
    current = PAGE.read_text("utf-8") == page(shipped().values())
    assert current, "run: python -m models.describe > docs/models.md"


def test_a_card_shows_a_sites_own_value_and_the_window_that_follows():
    text = describe(shipped({"varices": {"platelet_days": 200}})["varices"])
    assert "| `platelet_days` | 200 | days | assumed | Set by this site. |" in text
    assert "| score | 200 days | `platelets` (10³/µL) |" in text
