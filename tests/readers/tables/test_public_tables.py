"""The counts here are those that the data sets' publishers give."""

import tomllib
from collections import Counter

import pytest

from rtfed.readers.cohort import find_centres, find_patients
from rtfed.schema.columns import TableSchema

WORKBOOK = "outcomes/head-neck-4-centres/INFOclinical_HN_Version2_30may2018.xlsx"


def rows(path, declared):
    return [record.load().clinical for record in find_patients(path, columns=TableSchema(**tomllib.loads(declared)))]


def test_the_four_centre_workbook_loads_as_it_is(real_data):
    found = rows(
        real_data / WORKBOOK,
        """
        [columns]
        age = { type = "number", unit = "years", range = [0, 120] }
        sex = { type = "category", levels = ["female", "male"] }
        hpv_status = { type = "yes-no", codes = { "+" = true, "-" = false }, if_missing = "keep" }
        locoregional = { type = "yes-no" }
        death = { type = "yes-no" }
        time = { type = "number", unit = "days", range = [0, 9000], first_of = ["relapse_day", "last_day"] }
        [columns.relapse_day]
        type = "number"
        unit = "days"
        range = [0, 9000]
        headers = ["Time - diagnosis to LR"]
        if_missing = "keep"
        [columns.last_day]
        type = "number"
        unit = "days"
        range = [0, 9000]
        headers = ["Time - diagnosis to last follow-up"]
        """,
    )
    assert Counter(find_centres(real_data / WORKBOOK, "sheet").values()) == dict(HGJ=91, CHUS=101, HMR=41, CHUM=65)  # noqa: C408
    assert (sum(row["locoregional"] for row in found), sum(row["death"] for row in found)) == (43, 56)
    assert sum(row["hpv_status"] is None for row in found) == 174
    assert all((row["time"] == row["relapse_day"]) == row["locoregional"] for row in found)


def test_radcure_gives_survival_from_the_start_of_radiotherapy(real_data):
    found = rows(
        real_data / "outcomes/radcure/RADCURE_Clinical_v04_20241219.xlsx",
        """
        [columns]
        dead = { type = "yes-no", headers = ["Status"], codes = { Dead = true, Alive = false } }
        hpv = { type = "yes-no", codes = { "Yes, positive" = true, "Yes, negative" = false }, if_missing = "keep" }
        m = { type = "category", levels = ["M0", "M1"], missing = ["MX"], fill = "M0" }
        smoking_py = { type = "number", range = [0, 300], codes = { ">50" = 50 }, if_invalid = "missing", fill = 20 }
        rt_start = { type = "date" }
        last_fu = { type = "date" }
        days = { type = "number", unit = "days", range = [0, 9000], difference = ["last_fu", "rt_start"] }
        """,
    )
    assert (len(found), sum(row["dead"] for row in found), sum(row["hpv"] is None for row in found)) == (
        3346,
        1058,
        1629,
    )
    assert found[0]["days"] == 446  # 20 February 2002 to 12 May 2003.


def test_the_glioma_table_has_its_centres_and_deaths(real_data):
    path = real_data / "outcomes/tcga-glioma/cohort.csv"
    found = rows(
        path, 'columns = { dead.type = "yes-no", kps = { type = "number", range = [0, 100], optional = true } }'
    )
    assert (len(found), sum(row["dead"] for row in found), sum(row["kps"] is None for row in found)) == (623, 367, 153)
    assert len(set(find_centres(path, "centre").values())) == 25


@pytest.mark.parametrize(
    ("file", "count"), [("modeling_table.csv", 190), ("CFB-GBM_clinical_data_v03_20260619.tsv", 264)]
)
def test_cfb_gbm_is_read_from_either_of_its_tables(real_data, file, count):
    declared = 'columns.survival_weeks = { type = "number", unit = "weeks", range = [0, 1000] }'
    found = rows(real_data / "outcomes/cfb-gbm" / file, declared)
    assert (len(found), found[0]["survival_weeks"]) == (count, 30)
