"""Each page's time over HTTP, with a million simulated assessments stored.

python -m benchmarks.pages [--quick]

The made-up patients go through a hook once. SQL then copies their rows over 180 days, with cards,
feedback, a silent version, a worklist and unread codes.
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psycopg

from benchmarks.load import HOOK, environment, prefetch_templates, served
from cds.demo.ehr import hook_request
from cds.demo.patients import made_up_patients
from cds.stack import Postgres, Redis
from cds.store.record.links import Links
from cds.store.reporting.daily_counts import count_step
from harness.deployment import local_link_in

ASSESSMENTS, QUICK_ASSESSMENTS = 1_000_000, 10_000
REQUESTS = 40

_FILL = """
create temporary table copy as
select gen_random_uuid() as id, gen_random_uuid() as card, original.id as original, 'p' || n as patient, n,
       now() - interval '1 minute' - (1 - n::float8 / {copies}) * interval '180 days' as at
from generate_series(1, {copies}) as n
join (select id, row_number() over () - 1 as place, count(*) over () as places from evaluation) as original
  on n % places = place
order by n;

insert into evaluation (id, evaluated_at, recorded_at, server, patient, origin, path, user_id, hook_instance,
                        drafted, chart_format, chart)
select copy.id, at - random() ^ 8 * interval '0.3 seconds', at, server, copy.patient, origin,
       case when n % 500 = 0 then 'inline' else 'worker' end, user_id, copy.id, drafted, chart_format, chart
from copy join evaluation on evaluation.id = original order by n;

insert into assessment
select copy.id, model, case when trial then 'trial' else version end, trial, status, result,
       case when n % 5 > 0 then 'repeat' end, detail
from copy join assessment on evaluation = original, (values (false), (true)) as seat (trial)
where not trial or (model = 'cirrhosis' and n % 11 = 0);

insert into card
select copy.card, copy.id, server, copy.patient, user_id, model, version, indicator, gist, severity, body
from copy join card on evaluation = original where n % 5 = 0 on conflict do nothing;

insert into feedback (id, card, outcome, given_at, recorded_at, suggestions, reason)
select gen_random_uuid(), card, case when n % 3 = 0 then 'accepted' else 'overridden' end, at, at,
       array[]::text[], (array['known', 'other-cause', 'data-wrong'])[1 + n / 30 % 3]
from copy where n % 10 = 0;

insert into worklist_entry (server, patient, model, version, evaluation, assessed_at, summary, level,
                            severity, unchecked, listed_at)
select server, card.patient, model, version, evaluation, at, body->>'summary', indicator, severity, false, at
from card join copy on copy.card = card.id;

insert into unmapped (system, code, analyte, unit, seen)
select 'urn:example:laboratory', 'code-' || n, '', '', n from generate_series(1, 5000) as n;

update daily_count_mark set counted_to = 'epoch';
truncate daily_count;
analyze;
"""


def first_cards(service, http):
    cards, templates = {}, prefetch_templates(service)
    for patient in made_up_patients():
        for card in http.post(HOOK, json=hook_request(patient, templates, "Practitioner/x")).json()["cards"]:
            cards[card["source"]["topic"]["code"]] = card["uuid"]
    return cards


def fill(connection, assessments):
    """Returns how many assessments are stored, and the seconds that it takes to count them all."""
    [(each,)] = connection.execute("select count(*)::float8 / count(distinct evaluation) from assessment")
    connection.execute(_FILL.format(copies=int(assessments / each)))
    began = time.monotonic()
    while not count_step(connection, 2000):
        pass
    seconds = time.monotonic() - began
    return connection.execute("select count(*) from assessment").fetchone()[0], seconds


def requests(http, links, entry):
    """A name, a URL and, for a POST, its form."""

    def ticket(url):
        return {"ticket": re.search(r'name="ticket" value="([^"]+)"', http.get(url).text)[1]}

    for model, url in links.items():
        yield f"Explanation: {model}", url, None
    yield "Trying a value", links["cirrhosis"], ticket(links["cirrhosis"]) | {"inr": "2.5"}
    yield "Calculators", "/calculators", None
    child = {"age": "3", "illness_day": "6", "fever": "yes", "rash": "yes", "crp": "11", "platelets": "380"}
    yield "Calculating: kawasaki", "/calculators/kawasaki", child
    yield "Worklist", "/worklist", None
    yield "Worklist, filtered, oldest first", "/worklist?model=varices&state=all&order=oldest", None
    yield "Worklist, one patient", "/worklist", ticket("/worklist") | {"patient": "p500"}
    yield "Worklist entry", f"/worklist/{entry}", None
    for days in (7, 30, 90):
        yield f"Monitoring, {days} days", f"/monitoring?days={days}", None


def milliseconds(http, url, form):
    began = time.perf_counter()
    http.request("POST" if form else "GET", url, data=form).raise_for_status()
    return 1000 * (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    assessments = QUICK_ASSESSMENTS if parser.parse_args().quick else ASSESSMENTS
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (
            Postgres(folder / "postgres") as postgres,
            Redis(folder / "redis") as redis,
            served(
                [sys.executable, "-P", "-m", "cds", "serve"],
                "/healthz",
                folder,
                environment(
                    folder / "home", database_url=postgres.url, redis_url=redis.url, deadline_ms=10_000
                ),
            ) as service,
            httpx.Client(base_url=service.url, timeout=30, follow_redirects=True) as http,
            psycopg.connect(postgres.url, autocommit=True) as connection,
        ):
            http.get(local_link_in(folder / f"{http.base_url.port}.log"))
            cards = first_cards(service, http)
            stored, counting = fill(connection, assessments)
            [(key,)] = connection.execute("select key from signing_key")
            links = {
                model: f"/explain/{Links(key).token(card, time.time())}" for model, card in cards.items()
            }
            [(entry, listed)] = connection.execute("select max(id), count(*) from worklist_entry")
            print(
                f"{stored:,} assessments and {listed:,} worklist entries. {REQUESTS} requests for each page."
            )
            print(f"Counting the whole record for monitoring, which is done once, took {counting:.1f} s.\n")
            print("| Page | First, ms | Median, ms | Slowest after the first, ms |\n|---|--:|--:|--:|")
            for page, url, form in requests(http, links, entry):
                first, *rest = (milliseconds(http, url, form) for _ in range(REQUESTS))
                print(f"| {page} | {first:.0f} | {statistics.median(rest):.1f} | {max(rest):.0f} |")


if __name__ == "__main__":
    main()
