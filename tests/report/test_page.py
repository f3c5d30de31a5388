import csv

import pytest

from rtfed.files import safe_name
from rtfed.report.charts import Chart
from rtfed.report.page import Heading, Page, Table, Text

HOSTILE = "<script>alert(1)</script>"


def test_users_text_stays_text_on_the_page_and_in_a_spreadsheet(tmp_path):
    with Chart(f'">{HOSTILE}') as chart:
        chart.figure.suptitle(f"$\\broken{{$ {HOSTILE}")
    figure = chart.plot
    table = Table("../names", [HOSTILE, "dose"], [["=1+1", -2.5], [HOSTILE, None]])
    html = Page(HOSTILE, [Heading(HOSTILE), Text(HOSTILE), table, figure]).write(tmp_path).read_text()
    assert "<script" not in html
    assert b"<script" not in figure.svg
    assert "&lt;script&gt;" in html
    (file,) = (tmp_path / "tables").iterdir()
    assert list(csv.reader(file.read_text().splitlines()))[1] == ["'=1+1", "-2.5"]


@pytest.mark.parametrize("name", ["..", "a/b", "a\\b", "C:", "NUL", "con.txt", "", "x" * 300, "end."])
def test_a_name_never_becomes_a_path_as_it_is(name):
    assert safe_name(name) != name
    assert not set(safe_name(name)) & set("/\\:.")


def test_plain_names_are_kept_and_altered_ones_stay_apart():
    assert safe_name("pt_201") == "pt_201"
    assert safe_name("a/b") != safe_name("a|b")
