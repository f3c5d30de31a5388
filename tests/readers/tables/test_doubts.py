"""What only a whole column shows stops a study, and changes no patient's values."""

from datetime import date, timedelta

import numpy as np
import openpyxl
import pytest

from rtfed.errors import InputError
from rtfed.readers.tables.clinical import read_clinical
from rtfed.readers.tables.layout import read_table
from rtfed.schema.cohort_settings import CohortSettings
from rtfed.schema.columns import TableSchema

DEAD = {"type": "yes-no"}
TIME = {"type": "number", "unit": "days", "range": (0, 5000), "outcome": True}
DOSE = {"type": "number", "unit": "cGy", "range": (0, 9000)}
SHARE = {"type": "number", "unit": "%", "range": (0, 100)}
DAYS = np.random.default_rng(0).exponential(600, 80).round() + 1
STARTS = [date(2020, 1, 1) + timedelta(int(days)) for days in DAYS]
AT_D = np.arange(80) % 4 == 3
ONE_TWO = [1 + n // 4 % 2 for n in range(80)]
GRADE_2_OR_WORSE = DEAD | {"outcome": True, "codes": {"0": "no", "1": "no", "2": "yes", "3": "yes"}}
STAGE = {"type": "category", "levels": ("early", "late"), "codes": {"1": "early", "2": "early", "3": "late"}}


def half_converted(day):
    return day.strftime("%d/%m/%Y") if day.day > 12 else date(day.year, day.day, day.month)


DOUBTED = {
    "1 and 2": (DEAD, ONE_TWO, "coded 1 and 2", 80),
    "1 and 2 at one centre": (DEAD, np.where(AT_D, ONE_TWO, DAYS % 2), "coded 1 and 2", 20),
    "1 and 2 in a third of the rows": (DEAD, DAYS % 2 + (np.arange(80) > 52), "coded 0, 1 and 2", 80),
    "a competing event": (DEAD | {"outcome": True}, [*DAYS[:-3] % 2, 2, 2, 2], "a further outcome", 80),
    "a competing event in words": (DEAD | {"outcome": True}, [*DAYS[:-3] % 2, *["Died"] * 3], "a further outcome", 80),
    "a third word": (DEAD | {"outcome": True}, np.resize(["yes", "no", "lost"], 80).tolist(), "a further outcome", 80),
    "Gy at one centre": (DOSE, np.where(AT_D, 60, 6000), "another unit at one centre", 20),
    "0 and 1 for 1 and 2": (DEAD | {"codes": {"1": "no", "2": "yes"}}, DAYS % 2, "coded 0 and 1", 80),
    "yes and no for grades": (GRADE_2_OR_WORSE, DAYS % 2, "coded 0 and 1", 80),
    "months": (TIME, (DAYS / 30).round(1), "months typed as days", 80),
    "months at one centre": (TIME, np.where(AT_D, DAYS / 30, DAYS), "another unit at one centre", 20),
    "weeks at one centre": (TIME, np.where(AT_D, DAYS / 7, DAYS), "another unit at one centre", 20),
    "days at one centre": (
        TIME | {"unit": "months", "range": (0, 200)},
        np.where(AT_D, DAYS, DAYS / 30),
        "another unit at one centre",
        20,
    ),
    "months with a code for unknown": (TIME, [999, 999, *(DAYS[2:] / 30).round()], "months typed as days", 80),
    "months of a long follow-up": (TIME, (DAYS / DAYS.max() * 390).round(1), "months typed as days", 80),
    "days for months": (TIME | {"unit": "months", "range": (0, 200)}, [90, *DAYS[1:]], "days typed as months", 80),
    "Gy for cGy": (DOSE, DAYS % 70, "Gy typed as cGy", 80),
    "fractions": (SHARE, DAYS / 5000, "fraction typed as %", 80),
    "dates": ({"type": "date"}, list(map(half_converted, STARTS)), "dates half converted", 80),
}
SOUND = {
    "0 and 1 with a stray 2": (DEAD, [2, *DAYS[1:] % 2]),
    "three stray 2s in a predictor": (DEAD, [*DAYS[:-3] % 2, 2, 2, 2]),
    "an outcome with a stray 2": (DEAD | {"outcome": True}, [2, *DAYS[1:] % 2]),
    "an outcome with a stray word": (DEAD | {"outcome": True}, ["died", *DAYS[1:] % 2]),
    "an outcome that is often unknown": (DEAD | {"outcome": True}, np.resize(["yes", "no", "n/a"], 80).tolist()),
    "a third word with its code": (DEAD | {"outcome": True, "codes": {"Lost": "no"}}, ["yes", "LOST"] * 40),
    "a declared third outcome": ({"type": "category", "levels": (0, 1, 2), "outcome": True}, DAYS % 3),
    "a rare high grade": (GRADE_2_OR_WORSE, [2, 3, *DAYS[2:] % 2]),
    "stages that the study merges": (STAGE, 1 + DAYS % 3),
    "2 for unknown": (DEAD | {"missing": ("2",)}, ONE_TWO),
    "the study's own 1 and 2": (DEAD | {"codes": {"1": "no", "2": "yes"}}, ONE_TWO),
    "a centre whose patients live a third as long": (TIME, np.where(AT_D, DAYS / 3, DAYS)),
    "a short time with a fitting range": (TIME | {"range": (0, 365)}, DAYS % 90),
    "months that say so": (TIME, [f"{days / 30:.1f} months" for days in DAYS]),
    "a few dates typed as text": ({"type": "date"}, ["25/03/2020", "14/05/2021", *STARTS[2:]]),
}


def saved(tables, values):
    cells = [float(value) if isinstance(value, np.generic) else value for value in values]
    return tables.xlsx([["id", "Hospital", "x"], *([f"P{n}", "ABCD"[n % 4], x] for n, x in enumerate(cells))])


@pytest.mark.parametrize("kind", DOUBTED)
def test_a_column_that_looks_misread_is_refused_with_its_cause(tables, kind):
    column, values, cause, patients = DOUBTED[kind]
    path = saved(tables, values)
    with pytest.raises(InputError, match=r"cohort\.toml") as refusal:
        tables.read(path, {"x": column})
    assert ('"Hospital" is "D"' in str(refusal.value)) == (patients == 20)
    rows = read_clinical(read_table(path), TableSchema(columns={"x": column}), CohortSettings(at_site=True))
    doubts = [(flaw.cause, flaw.column) for row in rows.values() for flaw in row.flaws if flaw.effect == "doubted"]
    assert doubts == [(cause, "x")] * patients
    alone = tables.read(saved(tables, values[:1]), {"x": column}, at_site=True)
    assert rows["P0"].values == alone["P0"]


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_column_is_not_doubted(tables, kind):
    column, values = SOUND[kind]
    assert len(tables.read(saved(tables, values), {"x": column})) == 80


@pytest.mark.parametrize(
    ("kind", "setting", "first"),
    [
        ("1 and 2", 'codes = { 1 = "no", 2 = "yes" }', 0),
        ("months", 'unit = "months"', pytest.approx(DAYS[0] * 30.4375 / 30, abs=2)),
        ("months at one centre", 'unit = "days"', DAYS[0]),
    ],
)
def test_the_sites_word_settles_a_doubt(tables, kind, setting, first):
    column, values, *_ = DOUBTED[kind]
    (tables.folder / "cohort.toml").write_text(f"columns.x = {{ {setting} }}")
    assert tables.read(saved(tables, values), {"x": column})["P0"] == {"x": first}


@pytest.mark.parametrize("form", ["{c}{n}", "HN-{c}-{n:03}", "0{k}/{n}"])
def test_a_centre_is_known_by_how_its_ids_begin(tables, form):
    ids = [form.format(c="ABCD"[n % 4], k=n % 4, n=n) for n in range(80)]
    rows = "".join(f"{name},{x:.0f}\n" for name, x in zip(ids, np.where(AT_D, DAYS / 30, DAYS), strict=True))
    with pytest.raises(InputError, match=r'where the ID begins with "(D|HN-D|03)": x has a median'):
        tables.read(tables.csv(f"id,x\n{rows}"), {"x": TIME})
    rows = "".join(f"{name},{x:.0f}\n" for name, x in zip(ids, np.where(AT_D, DAYS / 7, DAYS), strict=True))
    assert len(tables.read(tables.csv(f"id,x\n{rows}"), {"x": TIME})) == 80  # Those may be a graver diagnosis.


def test_dates_that_only_look_swapped_are_the_sites_to_vouch_for(tables):
    (tables.folder / "cohort.toml").write_text("table.swapped_dates = false")
    days = ["25/03/2020", *(date(2020, month, 1) for month in range(2, 12))]
    assert tables.read(saved(tables, days), {"x": {"type": "date"}})["P1"] == {"x": date(2020, 2, 1)}


def test_the_sites_codes_for_1_and_2_do_not_read_a_table_of_0_and_1(tables):
    (tables.folder / "cohort.toml").write_text('columns.x.codes = { 1 = "no", 2 = "yes" }')
    with pytest.raises(InputError, match="coded 0 and 1"):
        tables.read(saved(tables, DAYS % 2), {"x": DEAD})


def test_codes_that_name_only_the_2_do_not_make_everyone_dead(tables):
    (tables.folder / "cohort.toml").write_text('columns.x.codes = { 2 = "yes" }')
    with pytest.raises(InputError, match="coded 1 and 2"):
        tables.read(saved(tables, ONE_TWO), {"x": DEAD})


def test_a_row_of_units_vouches_for_a_short_follow_up_as_brackets_do(tables):
    rows = "".join(f"P{n},{n}\n" for n in range(1, 40))
    assert tables.read(tables.csv(f"id,x\nunit,days\n{rows}"), {"x": TIME})["P7"] == {"x": 7}


@pytest.mark.parametrize("order", [1, -1])
def test_one_sheets_legend_neither_vouches_for_another_sheet_nor_casts_doubt_on_it(tables, order):
    def saved_with(codes):
        book = openpyxl.Workbook()
        for name, title, values in [("A", "dead: 1 = yes, 2 = no", (1, 2)), ("B", "Centre B", codes)][::order]:
            sheet = book.create_sheet(name)
            for row in ([title], [], ["id", "dead"], *([f"{name}{n}", values[n % 2]] for n in range(10))):
                sheet.append(row)
        book.save(path := tables.folder / "clinical.xlsx")
        return path

    with pytest.raises(InputError, match="coded 1 and 2"):
        tables.read(saved_with((1, 2)), {"dead": DEAD})
    found = tables.read(saved_with((0, 1)), {"dead": DEAD})
    assert [found[name]["dead"] for name in ("A0", "A1", "B0", "B1")] == [1, 0, 0, 1]


def test_each_fault_of_a_row_has_its_cause_and_column(tables):
    columns = {"dead": DEAD, "os": TIME, "v20": SHARE | {"if_invalid": "missing", "if_missing": "keep"}}
    table = read_table(tables.csv("id,dead,os,v20\nA,maybe,,6o\nB,1,9999,1\nC,1\n"))
    rows = read_clinical(table, TableSchema(columns=columns), CohortSettings())
    assert {name: [(x.cause, x.column, x.effect) for x in row.flaws] for name, row in rows.items()} == {
        "A": [
            ("unknown code", "dead", "left out"),
            ("missing", "os", "left out"),
            ("unreadable", "v20", "passed over"),
        ],
        "B": [("out of range", "os", "left out")],
        "C": [("unreadable row", "", "left out")],
    }
