import csv
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from rtfed.errors import InputError
from rtfed.files import safe_name
from rtfed.report.charts import Chart
from rtfed.report.folder import claim
from rtfed.report.page import Heading, Methods, Page, Table, Text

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


def named_plot(name, caption="A curve."):
    with Chart(caption, name=name, inches=(1, 1)) as chart:
        chart.figure.suptitle("Dose")
    return chart.plot


def test_a_named_figure_is_written_as_svg_that_says_what_it_shows_and_keeps_its_text(tmp_path):
    Page("A study (simulated data)", [named_plot("../roc", f"{HOSTILE}\x01"), named_plot("")]).write(tmp_path)
    (file,) = (tmp_path / "figures").iterdir()
    svg = ElementTree.parse(file).getroot()
    assert svg.find("{*}desc").text.startswith(f"A study (simulated data): {HOSTILE}")
    assert [text.text for text in svg.findall(".//{*}text")] == ["Dose"]


def test_figures_and_methods_go_with_their_page_unless_they_are_the_users(tmp_path):
    plot = named_plot("old")
    Page("First", [plot, replace(plot, name="edited"), Methods("We did.")]).write(tmp_path)
    assert (tmp_path / "methods.txt").read_text() == "We did.\n"
    for name in ("edited", "mine"):
        (tmp_path / "figures" / f"{name}.svg").write_text("mine")
    with pytest.raises(InputError, match=r"edited\.svg was changed"):
        claim(tmp_path)
    with pytest.raises(InputError, match=r"mine\.svg is not known"):
        Page("Second", [replace(plot, name="mine")]).write(tmp_path)
    Page("Second", [replace(plot, name="new")]).write(tmp_path)
    assert {file.stem for file in (tmp_path / "figures").iterdir()} == {"edited", "mine", "new"}
    assert (tmp_path / "figures" / "edited.svg").read_text() == "mine"
    assert not (tmp_path / "methods.txt").exists()
