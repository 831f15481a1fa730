"""Reading a page, and sending its forms as a browser with no script would."""

import io
import zipfile
from html.parser import HTMLParser
from xml.etree import ElementTree


class Document(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.response, self.status = response, response.status_code
        self.elements, self.values, self._words = [], {}, []
        self._select = self._option = None
        self.feed(response.text)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.elements.append((tag, attributes))
        self._words.append(" " * (tag not in ("strong", "a", "mark")))
        if tag == "input" and (attributes.get("type") != "radio" or "checked" in attributes):
            self.values[attributes["name"]] = attributes.get("value", "")
        elif tag == "select":
            self._select = attributes["name"]
        elif tag == "option" and ("selected" in attributes or self._select not in self.values):
            self.values[self._select] = attributes.get("value")
            self._option = self._select if "value" not in attributes else None

    def handle_data(self, data):
        self._words.append(data)
        if self._option:
            self.values[self._option], self._option = data, None

    def find(self, tag, **wanted):
        return [it for name, it in self.elements if name == tag and wanted.items() <= it.items()]

    def send(self, http, changes=None, headers=None, url=None, **more):
        data = self.values | (changes or {}) | more
        return Document(
            http.post(url or self.response.url, data=data, headers=headers, follow_redirects=True)
        )


def excel_rows(content):
    """By the header's names. Every cell must be text, and none a formula."""
    sheet = ElementTree.fromstring(zipfile.ZipFile(io.BytesIO(content)).read("xl/worksheets/sheet1.xml"))
    assert {cell.get("t") for cell in sheet.iterfind(".//{*}c")} == {"inlineStr"}
    header, *rows = (
        {cell.get("r").rstrip("0123456789"): "".join(cell.itertext()) for cell in row}
        for row in sheet.iterfind(".//{*}row")
    )
    return [{name: row.get(column, "") for column, name in header.items()} for row in rows]


def link_of(response, model):
    [card] = [card for card in response.json()["cards"] if card["source"]["topic"]["code"] == model]
    return card["links"][0]["url"]
