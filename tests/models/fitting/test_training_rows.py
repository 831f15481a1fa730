import numpy as np
import polars as pl
import pytest

from harness.blood_counts import simulate
from models.catalogue import build, shipped
from models.definition_file import load_definition, save_definition
from models.fitting import (
    Cohort,
    fit_logistic,
    fit_trees,
    linear_definition,
    refit,
    run_model,
    trees_definition,
)


def patients(size, seed):
    random = np.random.default_rng(seed)
    inr = random.uniform(1, 3, size).round(1)
    return pl.DataFrame(
        {"inr": inr, "bilirubin (mg/dL)": random.lognormal(1, 1, size).clip(0.2, 40).round(1)}
        | {"age": random.integers(30, 80, size), "dialysis": random.integers(2, size=size)}
        | {"y": random.logistic(size=size) < 2 * (inr - 2)}
    ).with_columns(pl.lit(1.0).alias("creatinine (mg/dL)"), cirrhosis=1)


def fitted(table, predictors=("inr", "log(bilirubin)", "dialysis")):
    return linear_definition(fit_logistic(table, "y", predictors), table, "liver")


def scored(definition, table, outcome="y"):
    model = build(definition)
    return run_model(model, Cohort.of_table(table, outcome, model))


@pytest.mark.parametrize("seed", range(4))
def test_the_training_rows_are_known_again_whole_or_in_part(seed, tmp_path):
    training, others = patients(600, seed), patients(600, seed + 100)
    save_definition(fitted(training), tmp_path / "m.json")
    definition = load_definition(tmp_path / "m.json")
    same = scored(definition, training.reverse())
    assert same.share_fitted == 1 and "not an independent test" in same.remarks.warnings[0]
    assert scored(definition, training[:150]).share_fitted > 0.7
    assert scored(definition, pl.concat([training, others])).share_fitted == pytest.approx(0.5, abs=0.1)
    apart = scored(definition, others)
    assert apart.share_fitted == 0 and not apart.remarks.warnings


def test_patients_who_merely_have_the_same_few_values_are_not_taken_for_them():
    training, others = (patients(500, seed).with_columns(age=50) for seed in (0, 1))
    definition = fitted(training, ["dialysis"])
    apart = scored(definition, others)
    assert apart.share_fitted is None and "could not be checked" in apart.remarks.notes[-1]


def test_a_refit_knows_its_rows():
    training, model = patients(300, 0), shipped()["cirrhosis"]
    definition = refit(model, Cohort.of_table(training, "y", model)).definition
    assert scored(definition, training.with_columns(pl.lit(140).alias("sodium (mmol/L)"))).share_fitted == 1
    assert scored(definition, patients(300, 1)).share_fitted == 0


def test_trees_know_their_blood_counts():
    counts = simulate(400, 150, ("haemoglobin",), loss=3)
    definition = trees_definition(fit_trees(counts, "diagnosis_date"))
    again = counts.with_columns(
        y=pl.col("diagnosis_date").is_not_null(), as_of=pl.col("date").max().over("patient")
    )
    assert scored(definition, again).share_fitted > 0.4
    assert not scored(definition, again.with_columns(pl.col("haemoglobin (g/dL)") + 0.1)).share_fitted
