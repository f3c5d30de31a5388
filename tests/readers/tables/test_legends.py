"""What a header says of its codes, and of a unit that is not known, is read right or refused."""

import openpyxl
import pytest

from rtfed.errors import InputError

YES_NO = {"type": "yes-no"}
DAYS = {"type": "number", "unit": "days", "range": (0, 9000)}
DEAD_IS_0 = (
    *("(0=dead, 1=alive)", "[1: alive | 0: dead]", "(dead=0; alive=1)", "(alive=1)", "(1 = alive)", "0=dead 1=alive"),
    *("(0-dead; 1-alive)", "(dead 0 / alive 1)", "(1 if alive, 0 otherwise)", "(0/1 = dead/alive)", "0dead_1alive"),
    *("(0 = verstorben, 1 = lebt)", "(0 = died, 1 = censored, 9 = unknown)"),
)


def read(tables, header, name, column=YES_NO, cells=(0, 1), below=""):
    text = f'id,"{header}"\n{below}' + "".join(f"P{cell},{cell}\n" for cell in cells)
    found = tables.read(tables.csv(text), {name: column | {"headers": (header,)}}, at_site=True)
    return [row[name] if isinstance(row, dict) else row for row in found.values()]


@pytest.mark.parametrize("legend", DEAD_IS_0)
def test_a_legend_that_turns_0_and_1_round_is_read_by_a_name_that_it_answers_and_else_refused(tables, legend):
    assert read(tables, f"status {legend}", "dead") == [1, 0]
    assert read(tables, f"status {legend}", "alive") == [0, 1]
    assert all("could mean yes or no" in reason for reason in read(tables, f"status {legend}", "status"))


@pytest.mark.parametrize(
    ("header", "name", "values"),
    [
        ("status (0=alive, 1=dead)", "status", [0, 1]),
        ("status (1 = event)", "status", [0, 1]),
        ("HPV (0=HPV-, 1=HPV+)", "p16", [0, 1]),
        ("x (0 = none, 1 = cisplatin)", "chemo", [0, 1]),
        ("x (0=yes, 1=no)", "chemo", [1, 0]),
        ("x (0=smoker, 1=non-smoker)", "smoker", [1, 0]),
        ("sex (0=female, 1=male)", "female", [1, 0]),
        ("DFS (0=relapse, 1=disease free)", "disease_free", [0, 1]),
        *((header, "x", [0, 1]) for header in ("Grade >=1", "ECOG=0", "x (0/1)", "1: xerostomia", "x (n=120)")),
        ("Grade 1 or 2 toxicity", "x", [0, 1]),
    ],
)
def test_codes_are_read_as_their_labels_bear_them_out(tables, header, name, values):
    assert read(tables, header, name) == values


@pytest.mark.parametrize("legend", ["(dead/alive)", "(0=morto, 1=vivo)", "(0=positive, 1=negative)", "(0=A, 1=B)"])
def test_a_legend_that_does_not_say_which_code_is_yes_waits_for_the_sites_codes(tables, legend):
    assert all('"x" = { codes = { 0 = "...", 1 = "..." } }' in reason for reason in read(tables, f"x {legend}", "x"))
    path = tables.csv(f'id,"x {legend}"\nA,0\n', f'columns.x = {{ header = "x {legend}", codes = {{ 0 = "yes" }} }}')
    assert tables.read(path, {"x": YES_NO}) == {"A": {"x": 1}}


def test_a_legend_beats_the_codes_that_a_study_expects(tables):
    sex = {"type": "category", "levels": ("male", "female"), "codes": {"1": "male", "2": "female"}}
    assert read(tables, "Sex (1=F, 2=M)", "sex", sex, (1, 2)) == ["female", "male"]
    assert read(tables, "x (1=dead, 2=alive)", "dead", YES_NO | {"codes": {"1": "no", "2": "yes"}}, (1, 2)) == [1, 0]
    assert "could mean" in read(tables, "x (1=dead, 2=alive)", "x", YES_NO | {"codes": {"1": "no"}}, (1, 2))[0]


@pytest.mark.parametrize(
    "start",
    [
        'id,"dead (1=yes, 2=no)",os (months) (999=unknown)\n',
        'id,dead,os\n,"1=yes, 2=no",months (999=unknown)\n',
        'id,dead,os (months) (999=unknown)\nID,"1=yes, 2=no",\n',
        ',"1=yes, 2=no",999=unknown\nid,dead,os (months)\n',
    ],
)
def test_a_legend_in_below_or_above_a_header_needs_no_setting(tables, start):
    columns = {"dead": YES_NO, "os": DAYS | {"if_missing": "keep"}}
    found = tables.read(tables.csv(f"{start}A,1,12\nB,2,999\n"), columns, at_site=True)
    assert found == {"A": {"dead": 1, "os": 365.25}, "B": {"dead": 0, "os": None}}


@pytest.mark.parametrize(
    ("header", "days"),
    [
        *((header, 365.25) for header in ("time (mnths)", "time (mo.)", "time [month(s)]", "time (total) [mos]")),
        *(
            (header, 12)
            for header in ("time (total)", "Time (from start of RT)", "time to dry mouth", "time (dy) days")
        ),
        ("time_hours", 0.5),
        ("time\N{FULLWIDTH LEFT PARENTHESIS}y\N{FULLWIDTH RIGHT PARENTHESIS}", 12 * 365.25),
    ],
)
def test_a_known_abbreviation_is_converted_and_a_harmless_word_passed_over(tables, header, days):
    assert read(tables, header, "time", DAYS, [12]) == [days]


@pytest.mark.parametrize(
    ("header", "below"),
    [
        *((header, "") for header in ("time (mnts)", "time (M)", "time [kk] total", "time (мес)", "time (Gy) total")),
        *((header, "") for header in ("time_monhts", "time in yaers", "timeMont", "time (1/10)", "time (x100)")),
        *(("time", below) for below in (",(kk)\n", ",mounths\n")),
    ],
)
def test_what_may_be_an_unknown_unit_is_refused_until_the_site_gives_the_unit(tables, header, below):
    with pytest.raises(InputError, match=r"unit under \[columns\]"):
        read(tables, header, "time", DAYS, [12], below)
    path = tables.csv(f"id,{header}\n{below}A,12\n", f'columns.time = {{ header = "{header}", unit = "weeks" }}')
    assert tables.read(path, {"time": DAYS}) == {"A": {"time": 84}}


@pytest.mark.parametrize(
    "text",
    [
        "Dead: 1=yes; 2=no\n\nid,sex,dead\nA,m,1\nB,m,2\n",
        "id,sex,dead\nA,m,1\nB,m,2\n\n* sex: 1 = m, 2 = f; dead (1 = yes, 2 = no)\n",
        "id,sex,dead\nA,m,1\nB,m,2\ndead: 1=yes,2=no\n",
    ],
)
def test_a_legend_in_a_title_or_a_footnote_counts(tables, text):
    found = tables.read(tables.csv(text), {"dead": YES_NO}, at_site=True)
    assert (found["A"], found["B"]) == ({"dead": 1}, {"dead": 0})


@pytest.mark.parametrize("first", [["Variable", "Coding"], ["id", "A pseudonym"]])
def test_a_legend_on_a_sheet_that_explains_the_table_counts_and_one_in_a_patients_note_does_not(tables, first):
    path = tables.xlsx([["note", "id", "dead"], ["dead: 0 = no, 1 = yes", "A", 0]])
    book = openpyxl.load_workbook(path)
    for row in (first, ["dead", "Vital status", "0 = dead, 1 = alive"]):
        (book["Codes"] if "Codes" in book else book.create_sheet("Codes")).append(row)
    book.save(path)
    assert tables.read(path, {"dead": YES_NO}) == {"A": {"dead": 1}}


@pytest.mark.parametrize(("header", "name"), [("Alive?", "dead"), ("censored", "event"), ("Death", "alive")])
def test_a_header_that_asks_the_opposite_of_the_studys_column_needs_codes(tables, header, name):
    with pytest.raises(InputError, match=f"may mean no for {name}"):
        read(tables, header, name)
    assert read(tables, header, name, YES_NO | {"codes": {"0": "yes", "1": "no"}}) == [1, 0]


def test_a_misspelt_unit_in_a_cells_format_is_not_dropped(tables):
    path = tables.xlsx([["id", "time"], ["A", 12]], formats={"B2": '0" mnts"'})
    assert '"12 mnts"' in tables.read(path, {"time": DAYS})["A"]


def test_an_unknown_word_in_a_row_of_units_is_refused(tables):
    with pytest.raises(InputError, match='"kk" in "time" may be a unit'):
        tables.read(tables.csv("id,time,dose\n,kk,Gy\nA,12,60\n"), {"time": DAYS})


def test_a_unit_that_rtfed_does_not_know_is_the_studys_if_it_is_spelt_alike(tables):
    column = {"type": "number", "unit": "pack-years", "range": (0, 200)}
    assert read(tables, "Tobacco (Pack years)", "x", column, [12]) == [12]
    with pytest.raises(InputError, match="may be a unit"):
        read(tables, "Tobacco (cigarettes)", "x", column, [12])


@pytest.mark.parametrize(
    "header", ["Alive (1=yes, 0=no)", "alive (0/1)", "Alive Y/N", "censored (1=yes)", "Relapse-free", "alive [y/n]"]
)
def test_a_header_that_asks_the_opposite_is_refused_whatever_it_says_of_yes_and_no(tables, header):
    with pytest.raises(InputError, match="may mean no for event"):
        read(tables, header, "event")


@pytest.mark.parametrize("codes", [{"Dead": "yes", "Alive": "no"}, {"1": "yes", "0": "no", "Dead": "yes"}])
def test_codes_that_a_study_wrote_for_another_header_do_not_make_the_living_dead(tables, codes):
    text, columns = "id,alive\nA,1\nB,Dead\nC,\n", {"dead": YES_NO | {"codes": codes, "if_missing": "keep"}}
    found = tables.read(tables.csv(text, 'columns.dead.header = "alive"'), columns)
    assert "may mean no for dead" in found.pop("A")
    assert found == {"B": {"dead": 1}, "C": {"dead": None}}
    settings = 'columns.dead = { header = "alive", codes = { 1 = "no", 0 = "yes" } }'
    assert tables.read(tables.csv(text, settings), columns)["A"] == {"dead": 0}


def test_a_header_that_asks_the_opposite_is_read_by_labels_that_answer_the_column(tables):
    assert read(tables, "alive (0=dead, 1=alive)", "dead") == [1, 0]


def test_a_legend_of_the_sexes_in_unknown_words_is_not_overruled_by_the_studys_codes(tables):
    sex = {"type": "category", "levels": ("male", "female"), "codes": {"1": "male", "2": "female"}}
    assert all("either sex" in reason for reason in read(tables, "Sexo (1=mujer, 2=hombre)", "sex", sex, (1, 2)))


def test_a_legend_of_zero_alone_makes_no_code_of_one(tables):
    column = {"type": "number", "unit": "pack-years", "range": (0, 200)}
    assert read(tables, "smoking (0 = never)", "smoking", column, (0, 1, 30)) == [0, 1, 30]


def test_an_ordinary_word_is_no_misspelt_unit(tables):
    assert read(tables, "Age when diagnosed", "age", DAYS | {"unit": "years"}, [61]) == [61]


@pytest.mark.parametrize("row", [',1,"Moved away. dead: 0 = yes, 1 = no"', '"dead: 0 = yes, 1 = no",1,'])
def test_a_note_in_one_patients_row_does_not_turn_the_others_round(tables, row):
    found = tables.read(tables.csv(f"id,dead,note\nA,0,\nB,1,\n{row}\n"), {"dead": YES_NO}, at_site=True)
    assert (found["A"], found["B"]) == ({"dead": 0}, {"dead": 1})
