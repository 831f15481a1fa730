"""The pages over HTTP, as a browser with no script uses them."""

import csv
import json
import random
import re
import time
import uuid
from datetime import UTC, datetime, timedelta

import httpx
import psycopg
import pytest

from cds.pages.seals import Seals
from cds.stack import Postgres
from cds.store.record.links import LINK_SECONDS, Links
from harness.deployment import local_link_in
from hooks.cards import literal
from tests.cds.pages.documents import Document, excel_rows, link_of
from tests.cds.pages.listings import put_on_worklist
from tests.support.deployment import Deployment, deployed, made_up
from tests.support.servers import wait_for

SIGNS = {"conjunctival_injection": "yes", "extremity_changes": "yes", "oral_changes": "yes"}


def opened(service, patient, model, user="Practitioner/test"):
    return Document(service.http.get(link_of(service.call(patient, "patient-view", user), model)))


def entered(service, patient):
    return sorted(
        service.sql("select name, value, entered_by from entered_finding where patient = %s", patient.id)
    )


def signing_key(service):
    return service.sql("select key from signing_key")[0][0]


@pytest.mark.parametrize("model", ["hypercalcaemia", "kawasaki", "varices", "cirrhosis", "colorectal"])
def test_each_card_opens_its_explanation(service, model):
    patient = made_up(model)
    response = service.call(patient)
    link = link_of(response, model)
    page = Document(service.http.get(link))
    assert patient.id not in link
    assert any(card["summary"] in page.text for card in response.json()["cards"])
    assert page.find("svg", role="img")
    assert f"Observation/{patient.id}-" in page.text
    assert "Where each parameter comes from" in page.text
    assert service.sql("select viewed_by, access, action from page_view where patient = %s", patient.id) == [
        ("Practitioner/test", "card-link", "view")
    ]


def test_pages_allow_nothing_from_elsewhere_and_are_not_kept(service):
    page = opened(service, made_up("cirrhosis"), "cirrhosis")
    headers = page.response.headers
    policy = dict(rule.split(" ", 1) for rule in headers["content-security-policy"].split("; "))
    assert set(policy.values()) == {"'none'", "'self'"}
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert (headers["cache-control"], headers["referrer-policy"]) == ("no-store", "strict-origin")
    assert "set-cookie" not in headers
    assert all(it.get("src", it.get("href", "/")).startswith(("/", "#")) for _, it in page.elements)


def test_expired_altered_and_other_patients_links_are_refused(service):
    mine, theirs = made_up("cirrhosis"), made_up("cirrhosis")
    tokens = [link_of(service.call(it), "cirrhosis").rpartition("/")[2] for it in (mine, theirs)]
    (card, expires, signature), other = tokens[0].split("."), tokens[1].split(".")[0]
    for token in (
        Links(signing_key(service)).token(card, time.time() - LINK_SECONDS - 1),
        f"{card}.{int(expires) + 1}.{signature}",
        f"{other}.{expires}.{signature}",
        f"{card}.{expires}.{signature[::-1]}",
        card,
        "é",
    ):
        for response in (
            service.http.get(f"/explain/{token}"),
            service.http.post(f"/explain/{token}", data=SIGNS),
        ):
            assert response.status_code == 403
            assert mine.id not in response.text
            assert theirs.id not in response.text
    assert service.http.get(f"/explain/{tokens[0]}?model=varices").status_code == 404
    assert not service.sql("select from page_view where patient in (%s, %s)", mine.id, theirs.id)


def test_a_form_opened_in_time_outlives_its_link_by_an_hour_at_most(service):
    patient, now, key = made_up("fever"), time.time(), signing_key(service)
    card = service.call(patient).json()["cards"][0]["uuid"]
    token = Links(key).token(card, now - LINK_SECONDS - 60)
    for age, status in ((3700, 403), (600, 200)):
        form = SIGNS | {"action": "save", "ticket": Seals(key).seal("form", token, now - age)}
        page = Document(service.http.post(f"/explain/{token}", data=form, follow_redirects=True))
        assert page.status == status
    assert page.values["ticket"] == form["ticket"]
    assert len(entered(service, patient)) == 3


def test_trying_changes_the_result_and_saves_nothing(service):
    patient = made_up("cirrhosis")
    page = opened(service, patient, "cirrhosis")
    page = page.send(service.http, bilirubin_total="4.2", creatinine="1.9", inr="1.2", action="try")
    assert "MELD 20 " in page.text
    assert page.text.count("Being tried") == 3
    page = page.send(service.http, action="save")
    assert "nothing was saved" in page.text
    assert not entered(service, patient)
    assert "MELD 22 " in Document(service.http.get(page.response.url.path)).text


def test_saved_signs_count_on_later_cards_until_they_are_withdrawn(service):
    patient = made_up("fever")
    blank = opened(service, patient, "kawasaki", "Practitioner/ana")
    assert "Meets AHA criteria" in blank.send(service.http, SIGNS, action="try").text
    assert not entered(service, patient)

    blank.send(service.http, SIGNS, action="save")
    page = blank.send(service.http, SIGNS, action="save")  # a second click
    assert entered(service, patient) == [(name, 1, "Practitioner/ana") for name in sorted(SIGNS)]
    assert page.text.count("Entered by hand by Practitioner/ana") == 3
    assert "The result was “Not settled" in page.text
    [card] = service.call(patient, user="Practitioner/ben").json()["cards"]
    assert card["indicator"] == "critical"

    page = Document(service.http.get(card["links"][0]["url"]))
    assert "Updated for" not in page.text
    for button in page.find("button", name="withdraw"):
        page = page.send(service.http, withdraw=button["value"])
    assert "Not settled" in page.text
    assert "Trying" not in page.text
    assert service.call(patient, user="Practitioner/cy").json()["cards"][0]["indicator"] == "info"
    withdrawn = service.sql(
        "select entered_by, withdrawn_by from withdrawn_finding where patient = %s", patient.id
    )
    assert withdrawn == [("Practitioner/ana", "Practitioner/ben")] * 3


def test_an_untouched_answer_does_not_undo_a_colleagues(service):
    patient = made_up("varices")
    mine, theirs = (opened(service, patient, "varices", f"Practitioner/{it}") for it in ("ana", "ben"))
    theirs.send(service.http, red_colour_signs="no", action="save-anyway")
    page = mine.send(service.http, portal_gastropathy="yes", action="save")
    assert entered(service, patient) == [
        ("portal_gastropathy", 1, "Practitioner/ana"),
        ("red_colour_signs", 0, "Practitioner/ben"),
    ]
    assert "High risk of bleeding from large varices: " in page.text  # and no longer "with red signs"


def test_a_diagnosis_can_be_tried_but_never_saved(service):
    patient = made_up("cirrhosis")
    page = opened(service, patient, "cirrhosis").send(service.http, cirrhosis="no", action="save")
    assert "Does not apply" in page.text
    assert not entered(service, patient)


def test_a_bad_value_is_pointed_out_and_the_rest_is_kept(service):
    patient = made_up("fever")
    page = opened(service, patient, "kawasaki").send(service.http, SIGNS, illness_day="six", action="save")
    assert page.status == 422
    assert page.find("input", name="illness_day")[0]["aria-describedby"] == "illness_day-note"
    assert page.values.items() >= (SIGNS | {"illness_day": "six"}).items()
    assert not entered(service, patient)
    page.send(service.http, illness_day="7", action="save")
    assert len(entered(service, patient)) == 4


def test_forms_from_elsewhere_are_refused(service):
    patient = made_up("fever")
    page, other = (opened(service, it, "kawasaki") for it in (patient, made_up("fever")))
    for headers, ticket in (
        ({"Origin": "https://elsewhere.example"}, page.values["ticket"]),
        ({"Sec-Fetch-Site": "cross-site"}, page.values["ticket"]),
        ({}, ""),
        ({}, other.values["ticket"]),
    ):
        assert page.send(service.http, SIGNS, headers, action="save", ticket=ticket).status == 403
    assert page.send(service.http, rash="x" * 70_000).status == 413
    assert not entered(service, patient)


def test_chart_text_stays_text(service):
    patient, markup = made_up("cirrhosis"), '"><img src=x>'
    sodium = next(it for it in patient.resources if "2951-2" in json.dumps(it))
    sodium["valueQuantity"] |= {"unit": markup, "code": markup}
    page = opened(service, patient, "cirrhosis", user=markup)
    assert "Set aside Sodium:" in page.text
    assert page.text.count("<img src=x>") == 3  # the user, and the unit under the advice and Set aside
    assert not page.find("img", src="x")


def test_chart_text_cannot_change_the_direction_of_a_page_or_a_card(service):
    patient = made_up("hypercalcaemia")
    patient.resources[1]["id"] = "a\u202eb\u2067c"
    response = service.call(patient, "patient-view", "Practitioner/\u202d")
    page = service.http.get(link_of(response, "hypercalcaemia")).text
    assert "Observation/a\ufffdb\ufffdc" in page
    assert not re.search("[\u202a-\u202e\u2066-\u2069]", page + response.text)
    assert literal("1\u202e.5") == "1\ufffd.5"


def test_on_loopback_only_the_printed_link_opens_the_worklist_and_monitoring(service):
    link = local_link_in(service.web.log)
    with httpx.Client(base_url=service.url, timeout=30) as browser:
        for path in ("/worklist", "/worklist/1", "/monitoring", "/worklist?key=é", link[:-1]):
            refused = browser.get(path)
            assert (refused.status_code, "Open the link" in refused.text) == (403, True)
        assert browser.post("/worklist/export", data={}).status_code == 403
        assert browser.get(link).headers["location"] == "/worklist"
        assert [browser.get(path).status_code for path in ("/worklist", "/monitoring")] == [200, 200]


def test_what_could_not_be_read_is_not_shown_as_low(service):
    patient = made_up("hypercalcaemia")
    patient.resources[1]["valueQuantity"] |= {"unit": "furlongs", "code": "furlongs"}
    [card] = service.call(patient).json()["cards"]
    page = Document(
        service.http.get(f"/explain/{Links(signing_key(service)).token(card['uuid'], time.time())}")
    )
    assert "Could not check: calcium. This is not a finding of low risk." in page.text
    assert "Result, not saved Group A" in page.send(service.http, calcium_total="11.6").text


def calculate(service, model, units="us", **values):
    return Document(service.http.get(f"/calculators/{model}?units={units}")).send(service.http, values)


def test_calculators_agree_in_us_and_si_units_and_store_nothing(service):
    # Kim 2021's second example.
    us = {"bilirubin_total": "6", "creatinine": "1.5", "albumin": "2.2"}
    si = {"bilirubin_total": "102.6", "creatinine": "132.61723", "albumin": "22"}
    for units, values in (("us", us), ("si", si)):
        page = calculate(
            service, "cirrhosis", units, age="50", sex="female", inr="1.5", sodium="131", **values
        )
        assert "MELD 3.0 27 " in page.text
    assert "132.6172" in page.text
    assert "132.6172" not in service.database_text() + service.logs()
    assert not service.sql("select from evaluation where patient = ''")


@pytest.mark.parametrize("model", ["hypercalcaemia", "kawasaki", "varices", "cirrhosis", "colorectal"])
def test_a_form_with_every_field_filled_fits_in_a_url(service, model):
    chance = random.Random(0)
    for page in (Document(service.http.get(f"/calculators/{model}")), opened(service, made_up(model), model)):
        typed = {it["name"]: f"{chance.uniform(1, 99):.2f}" for it in page.find("input", inputmode="decimal")}
        assert page.send(service.http, typed).values.items() >= typed.items()


def test_switching_units_leaves_what_was_typed_in_its_own_unit(service):
    page = calculate(service, "cirrhosis", creatinine="1.5", switch="si")
    assert page.status == 200
    assert (page.values["creatinine"], page.values["creatinine.unit"]) == ("1.5", "mg/dL")
    assert page.values["bilirubin_total.unit"] == "µmol/L"


def test_the_calculators_take_an_infants_age_and_earlier_counts(service):
    infant = {"age": "4", "age.unit": "months", "illness_day": "8", "fever": "yes", "rash": "no"}
    assert "Possible incomplete Kawasaki disease" in calculate(service, "kawasaki", **infant).text
    counts = {"age": "67", "sex": "male", "haemoglobin": "13.2", "mcv": "83", "platelets": "320"}
    counts |= {"haemoglobin.1": "15.6", "mcv.1": "92", "platelets.1": "230"}
    undated = calculate(service, "colorectal", **counts)
    assert [it["name"] for it in undated.find("input", **{"aria-invalid": "true"})] == ["ago.1"]
    assert "fell from 15.6 g/dL" in undated.send(service.http, {"ago.1": "30"}).text
    assert "For ages 40 and over." in calculate(service, "colorectal", age="30", haemoglobin="14").text


def test_the_worklist_filters_marks_and_exports(service):
    urgent, routine = made_up("kawasaki"), made_up("cirrhosis")
    put_on_worklist(service, routine, "cirrhosis", summary="=1+1 <b>bold</b>")
    put_on_worklist(service, urgent, "kawasaki", "critical")
    page = Document(service.http.get("/worklist"))
    assert page.text.index(urgent.id) < page.text.index(routine.id)
    assert not page.find("b")
    assert urgent.id not in service.http.get("/worklist?model=cirrhosis").text
    assert page.send(service.http, model="cirrhosis").response.url.query == b"model=cirrhosis"
    assert service.http.get("/worklist?after=nonsense").status_code == 400

    found = page.send(service.http, patient=routine.id)
    assert "1 entry" in found.text
    assert routine.id not in str(found.response.url)
    [link] = [it["href"] for it in found.find("a") if re.match(r"/worklist/\d", it["href"])]
    assert "MELD 22" in Document(service.http.get(link)).text
    export = service.http.post("/worklist/export", data=found.values).content.decode("utf-8-sig")
    [row] = csv.DictReader(export.splitlines())
    assert (row["patient"], row["summary"]) == (routine.id, "'=1+1 <b>bold</b>")

    mark = found.find("button", name="mark")[0]["value"]
    assert found.send(service.http, mark=mark, ticket="").status == 403
    assert "assessed again" in found.send(service.http, mark=f"{mark.split()[0]} {uuid.uuid4()} 0 done").text
    assert "0 entries" in found.send(service.http, mark=mark).text
    assert "Followed up by local user" in found.send(service.http, state="followed-up").text
    actions = service.sql("select distinct action from page_view where patient = %s order by 1", routine.id)
    assert actions == [("export",), ("list",), ("view",)]


def test_an_expired_link_brings_the_card_back_once_and_shows_nothing(service):
    patient = made_up("varices")
    [card] = service.call(patient).json()["cards"]
    service.feedback(card["uuid"])
    assert service.call(patient).json()["cards"] == []
    token = Links(signing_key(service)).token(card["uuid"], time.time() - LINK_SECONDS - 1)
    asked = Document(service.http.get(f"/explain/{token}")).send(service.http, action="show-again")
    assert (asked.status, patient.id in asked.text, "varices" in asked.text) == (200, False, False)
    [card] = service.call(patient, "patient-view").json()["cards"]
    assert card["summary"] in Document(service.http.get(card["links"][0]["url"])).text
    service.feedback(card["uuid"])
    assert service.call(patient).json()["cards"] == []


def test_a_finding_that_stops_a_card_is_asked_about_and_can_be_withdrawn_without_it(service):
    patient = made_up("fever")
    asked = opened(service, patient, "kawasaki").send(service.http, fever="no", action="save")
    assert "Not saved yet. This would stop this card" in asked.text
    assert not entered(service, patient)
    for way in ("page", "command"):
        asked.send(service.http, action="save-anyway", once=way)
        assert service.call(patient, "patient-view", f"Practitioner/{way}").json()["cards"] == []
        if way == "page":
            found = Document(service.http.get("/worklist/findings")).send(service.http, patient=patient.id)
            [button] = found.find("button", name="withdraw")
            found.send(service.http, withdraw=button["value"])
        else:
            listed = service.cds("worklist", "--findings", patient.id).stdout
            service.cds("worklist", "--withdraw", listed.split()[0])
        assert "has since been withdrawn" in asked.send(service.http, action="save-anyway", once=way).text
        assert service.call(patient, "patient-view", f"Practitioner/{way}").json()["cards"]


def test_a_save_that_timed_out_is_not_committed_later(service):
    patient = made_up("fever")
    page = opened(service, patient, "kawasaki")
    with psycopg.connect(service.database_url) as holder:
        holder.execute("lock withdrawn_finding")
        failed = page.send(service.http, SIGNS, action="save")
    assert (failed.status, "Nothing was changed" in failed.text) == (503, True)
    page.send(service.http, action="try")  # it waits its turn behind the save
    assert not entered(service, patient)
    assert "Saved 3 findings" in failed.send(service.http).text


def test_a_finding_saved_on_an_old_entry_leaves_its_date_and_scores(service, tmp_path):
    patient = made_up("cirrhosis", datetime.now(UTC) - timedelta(days=800))
    (tmp_path / "old.ndjson").write_text("\n".join(map(json.dumps, patient.resources)))
    worker = service.start("worker", "--queue", "jobs")
    service.cds("screen", tmp_path / "old.ndjson", "--as-of", "latest")
    worker.kill()
    [(entry,)] = service.sql(
        "select id from worklist_entry where patient = %s and model = 'cirrhosis'", patient.id
    )
    page = Document(service.http.get(f"/worklist/{entry}")).send(
        service.http, ascites_grade="2", action="save"
    )
    assert [it for it in ("Saved 1 finding", "MELD 22", "2 years ago") if it not in page.text] == []
    assert f"{datetime.now().astimezone().date()} · Entered by hand" in page.text
    row = Document(service.http.get("/worklist")).send(service.http, patient=patient.id).text
    assert "Assessed 2 years ago" in row
    assert "Findings were entered since" in row


def test_the_excel_file_of_the_command_is_private(service, tmp_path):
    put_on_worklist(service, made_up("cirrhosis", id="000123"), "cirrhosis")
    service.cds("worklist", "--excel", path := tmp_path / "list.xlsx")
    assert "000123" in [it["patient"] for it in excel_rows(path.read_bytes())]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_restart_keeps_unread_units_and_hides_a_model_now_silent(tmp_path, postgres_server, redis_server):
    with deployed(tmp_path, postgres_server, redis_server, worker=False) as site:
        patient = made_up("hypercalcaemia")
        patient.resources[2]["valueQuantity"] |= {"unit": "mg/s", "code": "mg/s"}
        put_on_worklist(site, patient, "hypercalcaemia")
        assert patient.id in site.http.get("/worklist").text
        site.web.ask_to_stop()
        site.web.finish()
        assert site.sql("select unit from unmapped_codes where kind = 'unit'") == [("mg/s",)]
        site.environment["CDS_MODES"] = '{"hypercalcaemia": "silent"}'
        http = site.serve()
        page = Document(http.get("/worklist"))
        assert "0 entries" in page.text
        assert "not shown while their model is silent" in page.text
        export = http.post("/worklist/export", data=page.values).text
        assert patient.id not in page.text + export + site.cds("worklist").stdout
        assert http.get("/worklist/1").status_code == 404

        assert site.call(made_up("hypercalcaemia")).json()["cards"] == []
        wait_for(lambda: "The model was silent 1" in Document(http.get("/monitoring")).text)
        assert "Silent: it shows no cards 2 1" in Document(http.get("/monitoring")).text  # assessed, fired


LINEAR = """
format = 1
id = "kidney"
kind = "linear"
version = "{version}"
[card]
title = "Kidney score"
use = "A test."
population = "Adults."
method = "A sum."
validation = "None."
limits = []
trust = "Made up."
source = "This test"
[parameters]
link = {{ value = "logistic", grade = "assumed", source = "" }}
terms = {{ value = [{{ input = "creatinine", weight = 2, unit = "mg/dL" }}], grade = "assumed", source = "" }}
intercept = {{ value = {intercept}, grade = "assumed", source = "" }}
cuts = {{ value = {{ low_below = 0.1, high_from = 0.4 }}, grade = "assumed", source = "" }}
days = {{ value = 30, grade = "assumed", source = "" }}
applies = {{ value = {{}}, grade = "assumed", source = "" }}
advice = {{ value = {{ outcome = "kidney injury" }}, grade = "assumed", source = "" }}
"""


@pytest.mark.slow
def test_a_sites_own_model_gets_every_page_and_a_database_fault_gets_a_503(tmp_path, redis_url):
    with Postgres(tmp_path / "postgres", settings={"fsync": "off"}) as postgres:
        site = Deployment(tmp_path, postgres.url, redis_url)
        try:
            http = site.serve()
            for version, intercept in ((1, -3), (2, -9)):
                (tmp_path / "kidney.toml").write_text(LINEAR.format(version=version, intercept=intercept))
                site.cds("models", "add", "kidney.toml")
            assert http.get("/calculators/kidney").status_code == 404
            site.cds("models", "promote", "kidney", "1", "--unscored")
            wait_for(lambda: http.get("/calculators/kidney").is_success)
            assert "Risk 50%" in calculate(site, "kidney", age="60", creatinine="1.5").text
            page = opened(site, made_up("cirrhosis"), "kidney")
            assert "Low below 10%, high from 40%." in page.text
            monitoring = wait_for(
                lambda: re.search("Silent version 2.*", Document(http.get("/monitoring")).text)
            )
            assert "agreed with the live result on 0 of 1 charts" in monitoring[0]
            assert "Scored without a worker 1 of 1" in monitoring.string

            postgres.stop()
            for url in (page.response.url, "/worklist", "/monitoring"):
                down = Document(http.get(url))
                assert down.status == 503
                assert "The database does not answer" in down.text
            assert "Risk 50%" in calculate(site, "kidney", age="60", creatinine="1.5").text
            postgres.start()
            wait_for(lambda: http.get(page.response.url).is_success)
        finally:
            site.stop()
