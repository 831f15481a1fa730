"""Counts, outcomes and comparisons, on patients few enough to work out by hand."""

import json
import math
import stat
from pathlib import Path

import msgspec
import pytest

import cds
from cds.backtesting.accuracy import _median
from models.catalogue import shipped
from models.definition_file import save_definition
from tests.cds.backtesting.histories import History, coded, diagnosis, on, stay
from tests.cds.fhir_files import cirrhotic, ndjson, patient, result, run_cds, saved, sodium


def calcium(who, day, value, unit="mg/dL"):
    return result(who, "17861-6", value, unit, f"{on(day)}T08:00:00Z")


def count(who, day, value):
    return result(who, "718-7", value, "g/dL", f"{on(day)}T08:00:00Z")


def ward():
    """14 days in hospital, with a calcium that becomes critical on the eighth; and one normal result."""
    return [
        *(patient("ill"), stay(on(0), on(13), "ill"), calcium("ill", 0, 11.2), calcium("ill", 7, 14.6)),
        *(patient("well"), calcium("well", 3, 9.4)),
    ]


def test_cards_are_counted_by_model_rule_and_urgency():
    found = cds.backtest(ward())
    assert (found.patients, found.patient_days, found.cards, found.repeats) == (2, 15, 2, 0)
    assert (found.cards_per_week, found.cards_per_100_patient_days) == (1, pytest.approx(200 / 15))
    assert found.urgency == {"info": 1, "warning": 0, "critical": 1}
    model = found.models["hypercalcaemia"]
    assert (model.cards, model.held_back, model.patients_with_cards) == (2, 12, 1)
    assert model.rules["severe"].urgency["critical"] == 1
    assert [(it.date, it.indicator) for it in found.sample] == [(on(7), "critical"), (on(0), "info")]
    assert found.cards_by_week == {"2025-02-24": 1, "2025-03-03": 1}


def test_an_unanswered_critical_card_repeats_each_day():
    found = cds.backtest(ward(), answer="none")
    assert (found.cards, found.repeats, found.again) == (8, 6, 6)


def test_the_period_starts_with_no_card_seen():
    found = cds.backtest(ward(), start=on(2), end=on(4))
    assert (found.patient_days, [it.date for it in found.sample]) == (4, [on(2)])


def test_an_unreadable_result_is_could_not_check():
    found = cds.backtest([patient("p"), calcium("p", 0, 11, "furlongs"), stay(on(0), on(2))])
    assert (found.cards, found.could_not_check, found.models["hypercalcaemia"].unchecked_days) == (1, 1, 3)


def test_a_damaged_line_is_could_not_check_and_fails_the_command(tmp_path, capsys):
    file = saved(tmp_path, ndjson([patient("p"), calcium("p", 0, 9)]) + b'{"resourceType":"Obs\n')
    status, output, errors = run_cds(capsys, "backtest", file, "--json")
    assert (status, json.loads(output)["could_not_check"]) == (1, 1)
    assert "1 problem in the input" in errors


def clinic():
    """A haemoglobin of 6 brings a card. The records run to day 1000."""

    def person(who, *counts, cancer=None, **changes):
        found = [diagnosis("C18.9", who, recordedDate=on(cancer))] if cancer is not None else []
        return [patient(who) | changes, *(count(who, *it) for it in counts), *found]

    return [
        *person("warned", (0, 6), cancer=100, gender="female"),
        *person("warned-late", (0, 14), (190, 6), cancer=200),
        *person("missed", (0, 14), cancer=50),
        *person("same-day", (0, 14), (30, 6), cancer=30),
        *person("false", (0, 6)),
        *person("too-early", (0, 6), cancer=400),
        *person("known", (10, 6), cancer=5),
        *person("well", (1000, 14), birthDate="1940-01-01"),
    ]


def test_outcomes_come_from_the_chart():
    found = cds.backtest(clinic()).models["colorectal"].outcome
    all = found.overall
    assert (found.already, found.unseen, all.patients) == (1, 1, 7)
    assert (all.warned, all.outcomes, all.confirmed, all.reviews, found.lead_days) == (2, 4, 2, 4, [10, 100])
    # R: binom.test(2, 4) gives 0.0676 to 0.9324.
    for estimate in all.sensitivity, all.ppv:
        assert msgspec.structs.astuple(estimate) == pytest.approx((0.5, 0.0676, 0.9324), abs=1e-4)
    assert (all.number_needed_to_review.value, all.median_lead_days.value) == (2, 55)
    groups = {it.name: (it.patients, it.warned, it.outcomes) for it in found.groups}
    assert groups == {
        "Female": (1, 1, 1),
        "Male": (6, 1, 3),
        "Age 65 to 79": (6, 2, 4),
        "Age 80 and over": (1, 0, 0),
    }


def test_a_review_that_the_records_cut_short_is_weighted():
    """Outcomes on days 10 and 100, and one review cut at 50. Kaplan-Meier: 1 - 4/5 * 2/3."""
    late = [patient("late"), count("late", 950, 6)]
    all = cds.backtest(clinic() + late).models["colorectal"].outcome.overall
    assert (all.reviews, all.still_open, all.ppv.value) == (5, 1, pytest.approx(7 / 15))


def test_a_death_settles_a_review_and_later_outcomes_wait_for_the_end_of_follow_up():
    """Aalen-Johansen: 1/5 on day 10, a death on day 20, and 3/5 * 1/3 on day 100."""
    died = [patient("died") | {"deceasedDateTime": on(970)}, count("died", 950, 6)]
    all = cds.backtest(clinic() + died).models["colorectal"].outcome.overall
    assert (all.still_open, all.ppv.value) == (0, pytest.approx(2 / 5))
    all = cds.backtest(clinic(), followed_to=on(150)).models["colorectal"].outcome.overall
    assert (all.outcomes, all.reviews, all.still_open) == (3, 3, 2)


def test_small_counts_say_what_cannot_be_estimated():
    found = cds.backtest(ward())
    assert "nobody in the files has" in found.models["hypercalcaemia"].outcome.cannot_estimate[0]
    other = [patient("other"), diagnosis("E21.0", "other", recordedDate=on(1))]
    outcome = cds.backtest(ward() + other).models["hypercalcaemia"].outcome
    assert math.isnan(outcome.overall.ppv.value)
    assert [it.split(" cannot")[0] for it in outcome.cannot_estimate] == [
        "Sensitivity and lead time",
        "PPV",
    ]


@pytest.mark.parametrize(
    ("fields", "lead_days"),
    [
        ({"recordedDate": on(20)}, [15]),
        ({"recordedDate": on(20), "onsetDateTime": on(12)}, [7]),
        ({"recordedDate": on(20), "encounter": {"reference": f"Encounter/p-stay-{on(4)}"}}, []),
        ({"recordedDate": on(20), "verificationStatus": coded("refuted", "")}, []),
        ({"recordedDate": on(20), "verificationStatus": coded("provisional", "")}, []),
    ],
)
def test_a_diagnosis_is_dated_so_as_not_to_flatter_the_card(fields, lead_days):
    record = [patient("p"), count("p", 0, 14), count("p", 5, 6), stay(on(4), on(20))]
    found = cds.backtest([*record, diagnosis("C18.9", **fields)], end=on(5))
    assert found.models["colorectal"].outcome.lead_days == lead_days


def test_death_counts_only_among_those_whom_the_model_is_for():
    ill, other = cirrhotic("ill", 4, 2, 3), [patient("other"), sodium("other")]
    for record in ill, other:
        record[0]["deceasedDateTime"] = "2026-07-20"
    found = cds.backtest(ill + other).models["cirrhosis"].outcome
    assert (found.overall.patients, found.lead_days) == (1, [20])


def test_a_user_names_an_outcome_by_finding_or_code():
    record = [patient("p"), count("p", 0, 6), diagnosis("C16.9", recordedDate=on(40))]

    def leads(outcome):
        return cds.backtest(record, outcome=outcome).models["colorectal"].outcome.lead_days

    assert leads("colorectal=C16") == leads("Colorectal = GI bleeding, cancer : 40") == [40]
    assert leads("colorectal=C16:39") == leads("colorectal=C17") == []


@pytest.mark.parametrize(
    "text",
    [
        "patient,date\nfalse,2025-03-31\nmissed,2025-04-02\nabsent,2025-04-02\n",
        "Registry\n\nPatient;Date;Outcome\nPatient/false;31/03/2025;yes\nmissed;2/4/2025;yes\nwell;5/5/2025;no\n"
        "absent;;no\n",
    ],
)
def test_outcomes_come_from_a_list(tmp_path, text):
    found = cds.backtest(clinic(), models="colorectal", outcomes=saved(tmp_path, text.encode(), "list.csv"))
    outcome = found.models["colorectal"].outcome
    assert (outcome.overall.outcomes, outcome.lead_days) == (2, [30])
    assert "Listed patients who are not in the files: 1." in found.notes


def test_a_column_that_may_say_who_had_the_outcome_is_not_passed_over(tmp_path):
    def outcomes(header):
        text = f"patient,date,{header}\nfalse,2025-03-31,yes\nmissed,2025-04-02,no\n"
        found = cds.backtest(clinic(), models="colorectal", outcomes=saved(tmp_path, text.encode(), "l.csv"))
        return found.models["colorectal"].outcome.overall.outcomes

    with pytest.raises(cds.LabcardsError, match="column 'cancer', and none named outcome"):
        outcomes("Cancer")
    assert (outcomes("Outcome"), outcomes("Note: biopsied")) == (1, 2)


def test_the_medians_interval_is_between_the_tabled_ranks():
    """The sign test's table: ranks 1 and 6 of six, 2 and 9 of ten, 40 and 61 of a hundred."""
    assert math.isnan(_median(range(1, 6)).low)
    ranks = [(it.low, it.high) for it in (_median(range(1, size + 1)) for size in (6, 10, 100))]
    assert ranks == [(1, 6), (2, 9), (40, 61)]


def test_settings_stand_side_by_side(tmp_path):
    line = "override_days = 2"
    for against in line, saved(tmp_path, line.encode(), "trial.toml"):
        found = cds.backtest(ward(), against=against)
        assert (found.cards, found.against.cards, found.against.repeats) == (2, 8, 6)
        assert (found.changes.gained, found.changes.lost) == (6, 0)
    off = cds.backtest(ward(), against="modes.hypercalcaemia = 'off'")
    assert (off.against.cards, off.changes.lost, off.changes.patients_lost) == (0, 2, 1)


def test_two_versions_stand_side_by_side(tmp_path, capsys):
    definition = shipped()["hypercalcaemia"].definition.with_values(
        {"calcium_above": 11.5}, "assumed", "Ours."
    )
    save_definition(definition, file := tmp_path / "ours.json")
    export = saved(tmp_path, ndjson(ward()))
    status, output, _ = run_cds(capsys, "backtest", export, "--against", file, "-o", tmp_path / "r.html")
    assert (status, "Cards gained: 0; lost: 1;" in output) == (0, True)
    found = cds.backtest(export, against=file)
    assert found.against.models["hypercalcaemia"].version == definition.fingerprint()
    assert [it.date for it in found.changes.lost_sample] == [on(0)]
    assert cds.backtest(export, model_files=file).cards == 1


def test_a_sites_own_model_is_compared_with_its_absence_and_takes_an_outcome():
    file = Path(__file__).parents[2] / "system" / "released" / "linear.json"
    found = cds.backtest(cirrhotic("ill", 9, 3, 4), models="liver", against=file, outcome="liver=death:30")
    assert (found.models, found.against.models["liver"].outcome.horizon_days) == ({}, 30)
    assert cds.backtest(ward(), model_files=file).notes[-1].startswith("No outcome was named for liver")


def test_a_sites_own_words_alter_a_card(tmp_path):
    ours = """
        based_on = "hypercalcaemia"
        version = "ours"
        rules.severe.points = ["Call the registrar."]
    """
    changes = cds.backtest(ward(), against=saved(tmp_path, ours.encode(), "ours.toml")).changes
    assert (changes.gained, changes.lost, changes.altered) == (0, 0, 1)
    assert "Call the registrar." in changes.gained_sample[0].detail


def test_new_words_do_not_quietly_undo_a_threshold_in_the_settings(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CDS_PARAMETERS", '{"hypercalcaemia": {"calcium_above": "11.5 mg/dL"}}')
    words = 'based_on = "hypercalcaemia"\nversion = "ours"\nrules.severe.points = ["Call the registrar."]\n'
    file = saved(tmp_path, words.encode(), "ours.toml")
    with pytest.raises(cds.LabcardsError, match="hypercalcaemia's calcium_above"):
        cds.backtest(ward(), against=file)
    status, _, error = run_cds(capsys, "models", "add", file)
    assert (status, "would undo" in error) == (1, True)

    file.write_text(words + "parameters.calcium_above = 11.5")
    found = cds.backtest(ward(), against=file)
    assert (found.cards, found.against.cards, found.changes.altered) == (1, 1, 1)  # none for the 11.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": "override_days = -1"}, "Bad setting: override_days"),
        ({"against": "deadline_ms = 100"}, "cannot be compared"),
        ({"against": "sitting_minutes = 30"}, "changes no model"),
        ({"against": "absent.json"}, "cannot be read"),
        ({"outcome": "colorectal=colorectal_cancr"}, "nearest are: colorectal_cancer"),
        ({"outcome": "liver=death"}, "not replayed"),
        ({"outcome": "death"}, "MODEL=WHAT"),
        ({"start": "1/2/2025"}, "like 2026-06-30"),
        ({"start": on(2), "end": on(1)}, "ends before"),
    ],
)
def test_a_bad_option_names_its_cause(options, message):
    with pytest.raises(cds.LabcardsError, match=message):
        cds.backtest(ward(), **options)


def test_the_result_does_not_depend_on_order_or_processes(tmp_path, monkeypatch):
    resources = [it for seed in range(6) for it in History(seed, f"p{seed}").export()]
    alone = msgspec.json.encode(cds.backtest(resources))
    monkeypatch.setattr("cds.files.facts.PARTITION_BYTES", 50_000)
    file = saved(tmp_path, ndjson(reversed(resources)))
    assert msgspec.json.encode(cds.backtest(file, processes=2)) == alone


def test_the_report_keeps_chart_text_as_text_and_is_private(tmp_path, capsys):
    odd = [patient("<b>p"), calcium("<b>p", 0, 11, "<img src=x>")]
    export, report = saved(tmp_path, ndjson(clinic() + odd)), tmp_path / "report.html"
    assert run_cds(capsys, "backtest", export, "-o", report)[0] == 0
    page = report.read_text()
    assert "&lt;b&gt;p" in page and "&lt;img src=x&gt;" in page and "<img" not in page
    assert page.count("<title>Lead time</title>") == 1
    assert stat.S_IMODE(report.stat().st_mode) == 0o600
    assert "already exists" in run_cds(capsys, "backtest", export, "-o", report)[2]
    run_cds(capsys, "backtest", export, "-o", report, "--overwrite", "--sample", 0)
    assert "warned-late" not in report.read_text()


def test_an_export_with_nothing_to_replay_is_not_refused(tmp_path, capsys):
    export = saved(tmp_path, ndjson([patient("p")]))
    status, output, _ = run_cds(capsys, "backtest", export, "-o", tmp_path / "report.html")
    assert (status, "nothing to replay" in output) == (0, True)
