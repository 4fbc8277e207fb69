import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, row_table

import nichelink as nl
from nichelink._data.cohort import Cohort
from nichelink._data.follow_up import read_follow_up

DATES = ("start", "end")


def follow_up(time_key="time", patient=None, **obs):
    n = len(next(iter(obs.values())))
    rows = row_table(np.zeros((n, 1)), patient or [f"P{i}" for i in range(n)], **{"time": 1, "event": 1} | obs)
    return read_follow_up(Cohort(rows), np.arange(n), time_key, "event")


def random_dates(n=30):
    rng = np.random.default_rng(0)
    start = pd.Timestamp("1995-01-01") + pd.to_timedelta(rng.integers(0, 7000, n), "D")
    days = rng.integers(0, 3000, n)
    return start, start + pd.to_timedelta(days, "D"), days


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT09:30:00",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d/%m/%Y",
        "%m/%d/%Y 1:05 PM",
        "%d.%m.%Y",
        "%m/%d/%y",
        "%d.%m.%y",
        "%d %b %Y",
        "%B %d, %Y",
        "%d-%b-%y",
        "%d%b%Y",
        "datetime",
        "serial",
    ],
)
def test_dates_in_any_spelling(spelling):
    def spelled(dates):
        if spelling == "serial":
            return (dates - pd.Timestamp("1899-12-30")).days
        return dates if spelling == "datetime" else dates.strftime(spelling)

    start, end, days = random_dates()
    np.testing.assert_array_equal(follow_up(DATES, start=spelled(start), end=spelled(end)).time, days)


def test_one_date_settles_the_order_of_both_columns():
    assert follow_up(DATES, start=["01/02/2020"], end=["13/02/2020"]).time.tolist() == [12]


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("01/02/2020", "03/04/2021", "'01/02/2020' could be 1 February 2020 or 2 January 2020.*to_datetime"),
        ("13/02/2020", "02/14/2020", "mix orders.*'02/14/2020', '13/02/2020'"),
        ("2020-01-01", "2020-02-30", "must hold dates.*'2020-02-30'"),
        ("2020-01-01", "March 2020", "must hold dates.*'March 2020'"),
        (2015, 2020, "must hold dates.*'2015'"),
        ("2020-01-02", "2020-01-01", "'end' comes before 'start'"),
    ],
)
def test_doubtful_dates_are_refused(start, end, message):
    with pytest.raises(ValueError, match=message):
        follow_up(DATES, start=[start], end=[end])


@pytest.mark.parametrize(
    "words",
    [
        ["Dead", "alive "],
        ["1:DECEASED", "0:LIVING"],
        ["1:Recurred/Progressed", "0:DiseaseFree"],
        ["Recurrence", "No recurrence"],
        [1.0, 0.0],
        [True, False],
    ],
)
def test_events_from_words(words):
    assert follow_up(event=words).event.tolist() == [True, False]


@pytest.mark.parametrize("word", ["Died of other causes", "1:Alive", "2", "-1"])
def test_unclear_events_are_refused(word):
    with pytest.raises(ValueError, match=f"but has '{word}'"):
        follow_up(event=["Dead", word])


def test_rows_without_follow_up_are_dropped():
    with pytest.warns(UserWarning, match="are dropped"):
        found = follow_up(time=["[Not Available]", "5.5", 7, 8], event=["Dead", "Dead", "#N/A", "Alive"])
    assert [each.tolist() for each in found] == [[1, 3], [5.5, 8], [True, False]]


def test_a_patient_has_one_follow_up():
    assert follow_up(patient=["a", "a"], event=["Dead", "1:DECEASED"]).event.all()
    with pytest.raises(ValueError, match="differs within the patients 'a'"):
        follow_up(DATES, ["a", "a"], start=["2020-01-01"] * 2, end=["2021-01-01", "2021-01-02"])


def test_survival_from_dates_equals_survival_from_durations(tmp_path):
    start, end, days = random_dates()
    dead = np.arange(30) % 3 > 0
    X = np.random.default_rng(1).normal(size=(30, 2))
    rows = row_table(X, [f"P{i}" for i in range(30)], days=days, dead=dead)
    sheet = {"start": start.strftime("%d/%m/%Y"), "end": end, "status": np.where(dead, "Dead", "Alive")}
    pd.DataFrame(sheet | {"patient": list(rows.obs["patient"])}).to_excel(tmp_path / "clinical.xlsx", index=False)
    nl.pp.add_metadata(rows, tmp_path / "clinical.xlsx", on="patient")
    nl.tl.survival(rows, "days", "dead", key_added="plain")
    nl.tl.survival(rows, DATES, "status")
    rows.write_h5ad(tmp_path / "saved.h5ad")
    saved = ad.read_h5ad(tmp_path / "saved.h5ad")
    assert_same(nl.get.tests(saved, "survival"), nl.get.tests(saved, "plain"))
    assert [nl.get.settings(saved, key)["time_key"] for key in ("plain", "survival")] == ["days", ["start", "end"]]
    assert nl.pl.kaplan_meier(saved, "f0").get_xlabel() == "Days from start to end"
