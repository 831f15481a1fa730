"""Rewrite docs/validation.md from the open data sets."""

import argparse
from pathlib import Path

from validation import cirrhosis, colorectal, hypercalcaemia, kawasaki, mimic, varices

PAGE = Path(__file__).resolve().parents[1] / "docs" / "validation.md"

_INTRODUCTION = """\
# Validation

What the shipped models do on open data. None of it replaces validation on your own patients, which
[`cds backtest`](backtest.md) and `cds validate` do.

`python -m validation DATA_FOLDER` rewrites this page. The data are not part of Labcards; each section
credits its own.
"""


def page(data: Path) -> str:
    sections = (
        module.section(data).strip() + "\n"
        for module in (mimic, hypercalcaemia, kawasaki, cirrhosis, varices, colorectal)
    )
    return "\n".join([_INTRODUCTION, *sections])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m validation", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER", help="holds cohorts/ and fhir/mimic-demo/")
    try:
        text = page(parser.parse_args().data)
    except FileNotFoundError as error:
        parser.error(f"a data set is missing, so the page is unchanged: {error}")
    PAGE.write_text(text, "utf-8")
    print(f"Wrote {PAGE}")


if __name__ == "__main__":
    main()
