from datetime import date, timedelta

import pytest

from models.catalogue import shipped
from models.core.errors import LabcardsError
from models.fitting import Cohort, Table, refit, run_model, score_column, validate
from models.fitting.follow_up import span_in

# Six die by day 90 and two later. Of the rest, two are lost before it.
DIED, DAYS = [1] * 8 + [0] * 12, [7, 14, 21, 28, 70, 84, 140, 280, 35, 49] + [350] * 10
START = date(2025, 1, 1)
DATES = [str(START + timedelta(days)) for days in DAYS]
PATIENTS = {"cirrhosis": [1] * 20, "age": [50] * 20, "as_of": [str(START)] * 20, "died": DIED} | {
    "inr": [3 - n / 10 for n in range(20)],
    "bilirubin (mg/dL)": [2] * 20,
    "creatinine (mg/dL)": [1] * 20,
}
MODEL = shipped()["cirrhosis"]


def validated(columns, outcome="died", meanings=None, **options):
    table = Table(PATIENTS | columns, columns=meanings)
    return validate(run_model(MODEL, Cohort.of_table(table, outcome, MODEL), **options))


def only(values, died):
    return [value if it == died else None for value, it in zip(values, DIED, strict=True)]


@pytest.mark.parametrize(
    "columns",
    [
        *({name: DAYS} for name in ("Follow-up (days)", "follow_up_days", "days_at_risk", "days_followed")),
        *({name: DAYS} for name in ("FollowUpDays", "FU [d]", "Survival time, days", "time_to_event_days")),
        {"Follow-up (weeks)": [days / 7 for days in DAYS]},
        {"months of followup": [days / 30.4375 for days in DAYS]},
        {"Time (years)": [days / 365.25 for days in DAYS]},
        {"followed_until": DATES, "decompensation_date": [str(START)] * 20, "outpatient_days": [1] * 20},
        {"Date of last contact": only(DATES, 0), "Date of death": only(DATES, 1)},
        {"days_followed": [400] * 8 + DAYS[8:], "days_to_death": only(DAYS, 1), "days_to_bleed": [1] * 20},
        {"follow_up_days": DAYS, "risk": [0.5] * 20, "Follow-up clinic": ["A"] * 20, "illness_day": [1] * 20},
    ],
    ids=", ".join,
)
def test_follow_up_is_read_however_it_is_headed(columns):
    v = validated(columns)
    assert (v.horizon, v.events, v.censored, v.no_outcome) == (90, 6, 2, 0)
    assert v.calibration and not v.warnings


def test_follow_up_is_never_guessed():
    with pytest.raises(LabcardsError, match="futime looks like follow-up, but has no unit"):
        validated({"futime": DAYS})
    with pytest.raises(LabcardsError, match="could be fu_days or days_at_risk"):
        validated({"fu_days": DAYS, "days_at_risk": DAYS})
    assert (
        validated({"T": DAYS, "futime": DIED}, meanings={"T": "follow_up (days)", "futime": "unused"}).events
        == 6
    )


def test_those_with_no_time_or_an_outcome_before_scoring_are_counted():
    v = validated({"followed_until": ["2024-12-31", None, *DATES[2:]]})
    assert (v.events, v.no_outcome) == (4, 2)
    assert "1 had the outcome or left before" in v.notes[1] and "(1 with the outcome)" in v.notes[2]


@pytest.mark.parametrize(
    ("outcome", "options", "said"),
    [
        ("died", {}, "nothing says within what time"),
        ("died", {"horizon": 365}, "for 90 days and the outcome for 365"),
        ("died_1y", {}, "for 90 days and the outcome for 365"),
        ("died", {"horizon": 90}, None),
        ("Dead at 3 months", {}, None),
    ],
)
def test_a_risk_is_judged_only_against_an_outcome_of_its_own_time(outcome, options, said):
    v = validated({outcome: DIED}, outcome, **options)
    assert v.roc and v.events == 8
    assert (v.calibration is None) == bool(said) == any(said in it for it in v.warnings)


def test_an_outcome_is_cut_to_the_horizon_by_its_times_and_never_stretched():
    assert validated({"died_1y": DIED, "fu_days": DAYS}, "died_1y").events == 6
    with pytest.raises(LabcardsError, match="within 30 days, so it cannot be counted at 90"):
        validated({"died_30d": DIED, "fu_days": DAYS}, "died_30d", horizon=90)
    with pytest.raises(LabcardsError, match="within 365 days, so it cannot be counted at 90"):
        refit(MODEL, Cohort.of_table(PATIENTS | {"died_1y": DIED}, "died_1y", MODEL))


def test_with_no_horizon_follow_up_is_not_passed_over_in_silence():
    table = {"p": [0.9 - n / 25 for n in range(20)], "died": DIED, "Follow-up (days)": DAYS}
    v = validate(score_column(table, "p", "died"))
    assert "Follow-up (days) is not used" in v.warnings[0] and v.calibration is None
    assert validate(score_column(table, "p", "died", horizon=90)).calibration


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("Risk of death within a year", 365),
        ("mortality30d", 30),
        ("6-week bleed", 42),
        ("dead by day 28", 28),
        ("type 2 diabetes", None),
        ("a D-dimer", None),
        ("sepsis under 5 years", None),
    ],
)
def test_a_time_in_a_name(text, days):
    assert span_in(text) == days
