"""The coordinator's console, through plain requests: its sites, its drafts and its studies."""

import io
import json
import os
import subprocess
import sys
import threading
import time
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path
from shutil import copytree

import pytest
from playwright.sync_api import expect

from rtfed.files import file_sha256
from rtfed.locks import in_turn, is_held
from rtfed.studies.registry import load_study, load_task, task_names
from rtfed.wire.invitation import Invitation
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Enrolment, Member
from rtfed_server.console import building, starting
from rtfed_server.console.key_words import KEY_WORDS
from rtfed_server.console.screens import CONSOLE
from rtfed_server.home import ServerHome
from rtfed_server.making import keep_made
from rtfed_server.opening import open_study, real_study
from rtfed_server.results import Made
from rtfed_server.service import CoordinatorService

ODD = '"><script>alert(1)</script>{{ 7 * 7 }} \\ """\n[settings]\nprivacy = "none"'
MODEL = Path(__file__).parents[1] / "formats" / "1" / "model.rtfed"
TABLE = "patient_id,Age (years),Stage,status,os\n" + "".join(
    f"kept-secret-{n},{40 + n % 37},{'ABC'[n % 3]},{1 + n // 2 % 2},{100 + n * 97 % 900}\n" for n in range(60)
)


class Seen(HTMLParser):
    """A page as a browser has it: its words, its faults by field, and what its forms would send."""

    def __init__(self, answer):
        super().__init__()
        self.status, self.url, self.html = answer.status_code, str(answer.url).partition("#")[0], answer.text
        self.words, self.fields, self.faults, self.unlabelled = "", {}, {}, set()
        self._into, self._select, self._labels = None, "", set()
        self.feed(answer.text)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name = given.get("name")
        self._labels.add(given.get("for"))
        if tag in ("input", "select", "textarea") and given.get("type") not in ("hidden", "checkbox"):
            self.unlabelled |= {given.get("id", name)} - self._labels
        if tag == "input" and name and given.get("type") == "checkbox":
            self.fields.setdefault(name, []).extend([given["value"]] if "checked" in given else [])
        elif tag == "input" and name and given.get("type") != "file":
            self.fields[name] = given.get("value", "")
        elif tag == "select":
            self._select = name
        elif tag == "option" and self._select and (self._select not in self.fields or "selected" in given):
            self.fields[self._select] = given["value"]
        elif tag == "textarea":
            self.fields[name], self._into = "", (self.fields, name)
        elif given.get("class") == "field-error":
            self._into = self.faults, given["id"].removeprefix("error-")

    def handle_data(self, text):
        self.words += text
        if self._into:
            self._into[0][self._into[1]] = text

    def handle_endtag(self, tag):
        self._into, self._select = None, "" if tag == "select" else self._select


class Browsing:
    def __init__(self, http):
        self.http = http

    def get(self, path):
        return Seen(self.http.get(path))

    def post(self, path, files=None, **fields):
        return Seen(self.http.post(path, data=fields, files=files))

    def send(self, page, do, changes=()):
        """The page's whole form, as a browser sends it."""
        return Seen(self.http.post(page.url, data=page.fields | {"do": do} | dict(changes)))

    def draft(self, task, files=None, **fields):
        answer = self.http.post(f"new/{task}", data={"do": "draft", **fields}, files=files)
        while "refresh" in answer.headers:
            time.sleep(0.05)
            answer = self.http.get(answer.url)
        return Seen(answer)

    def opened(self, text):
        return self.post("new", {"file": ("study.toml", text)}, do="open")

    def file(self, page):
        return self.http.post(page.url, data=page.fields | {"do": "download"}).text


def enrol(home, invitation):
    keys = Keys()
    member = Member(name=invitation.site, signing=keys.public_signing, exchange=keys.public_exchange)
    key = Keys(bytes.fromhex(invitation.secret)).public_signing
    home.roster.enrol(key, Enrolment(member=member, node_key=keys.public_signing))
    return member


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with closing(ServerHome.create(tmp_path / "home", "127.0.0.1", 8443)) as made:
        for site in "abc":
            enrol(made, made.invite(site, 1))
        yield made


@pytest.fixture
def service(home):
    return CoordinatorService(home.folder)


@pytest.fixture
def console(visitor, home, capsys):
    yield Browsing(visitor(CONSOLE, home.folder))
    assert "Traceback" not in capsys.readouterr().err


def stored(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.suffix != ".lock"}


def until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


def test_a_home_that_is_not_set_up_says_how_and_stays_unmade_and_a_new_one_is_empty(visitor, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    console = Browsing(visitor(CONSOLE, tmp_path / "new"))
    for page in (*map(console.get, ("", "sites", "studies", "new")), console.draft("outcome")):
        assert "rtfed server init" in page.words
    assert not (tmp_path / "new").exists()
    made = CoordinatorService(tmp_path / "new").create("hub.test", 443)
    overview = console.get("").words
    assert all(words in overview for words in ("not running", "https://hub.test:443", made.fingerprint, "No study is"))
    assert "No site has been invited" in console.get("sites").words
    assert "No study has been run" in console.get("studies").words
    assert console.draft("outcome").faults == {"sites": "No site is enrolled. Invite one under Sites."}


def test_a_restored_home_is_confirmed_only_after_a_question(visitor, home, tmp_path):
    copytree(home.folder, tmp_path / "copy")
    (tmp_path / "state").rename(tmp_path / "lost")
    console = Browsing(visitor(CONSOLE, tmp_path / "copy"))
    console.post("", do="restored")
    assert "This home is a copy" in console.get("").words
    assert "This home is a copy" not in console.post("", do="restored", confirmed="yes").words


def test_an_invitation_is_a_download_that_enrols_and_leaves_no_copy(console, home, tmp_path):
    invitation = Invitation.model_validate_json(console.http.post("sites", data={"do": "invite", "site": "d"}).content)
    assert not any(invitation.secret.encode() in content for content in stored(tmp_path).values())
    assert "still holds" in console.post("sites", do="invite", site="D").faults["site"]
    assert enrol(home, invitation).fingerprint in console.get("sites").words


def test_a_mistake_in_an_invitation_stands_beside_its_field(console):
    assert console.post("sites", do="invite", site="a").faults["site"].endswith("revoke it first.")
    assert "letters, digits" in console.post("sites", do="invite", site="St Mary's").faults["site"]
    assert "from 1 to 90" in console.post("sites", do="invite", site="d", days="365").faults["days"]


def test_revoking_asks_first(console, service):
    assert "Revoke b?" in console.post("sites", do="revoke", revoked="b").words
    assert "revoked" not in {site.state for site in service.sites()}
    console.post("sites", do="revoke", revoked="b", confirmed="yes")
    assert [site.id for site in service.sites() if site.state == "revoked"] == ["b"]


@pytest.mark.parametrize("task", task_names())
def test_a_tasks_form_sent_back_unchanged_is_the_file_that_study_new_prints(console, rtfed, task):
    assert console.get(f"new/{task}").unlabelled == set()
    page = console.draft(task)
    assert (page.faults, page.unlabelled) == ({}, set())
    assert console.file(page) == rtfed("study", "new", task).out


def test_a_region_and_a_protocol_give_what_study_new_gives(console, rtfed):
    page = console.draft("plan-review", region="prostate", protocol="prostate")
    assert console.file(page) == rtfed("study", "new", "plan-review", "--region", "prostate").out


def test_a_table_is_asked_about_field_by_field_and_is_not_kept(console, rtfed, tmp_path):
    files = {"table": ("ours.csv", TABLE)}
    asked = [
        console.post("new/survival", files, do="try", **fields)
        for fields in ({"event": "status"}, {"event": "status", "values": "2", "time": "os"})
    ]
    assert [list(page.faults) for page in asked] == [["values"], ["unit"]]
    assert not any("--" in page.words for page in asked)
    page = console.draft("survival", files, event="status", values="2", time="os", unit="days")
    assert not any(b"kept-secret" in content for content in stored(tmp_path).values())
    (table := tmp_path / "ours.csv").write_text(TABLE)
    by_command = rtfed("study", "new", "survival", "--from", table, "--outcome", "status=2", "--outcome", "os=days")
    assert (page.faults, console.file(page)) == ({}, by_command.out)


def test_a_wrong_file_is_named_as_its_owner_knows_it(console):
    assert console.draft("outcome", {"table": ("e.csv", "patient_id,age\n")}).faults["table"].startswith("e.csv")
    notes = {"table": ("n.csv", "patient_id,note\n1,one\n2,two\n3,three\n")}
    assert console.post("new/outcome", notes, do="try").faults["table"].startswith("n.csv has no column")
    assert console.draft("kbp", {"model": ("m.rtfed", "text")}).faults["model"].startswith("m.rtfed is not")
    assert console.opened("title = ").faults["file"].startswith("study.toml: not valid TOML")
    assert "names no task" in console.opened('title = "x"').faults["file"]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"epsilon": "4,5", "settings.models.0.folds": "1"}, "point before any decimals"),
        ({"settings.models.0.learners.0.penalty": "high"}, "not a number"),
        ({"held_out": "20"}, "less than or equal to 1"),
        ({"cohort": "head and neck"}, "a space"),
        ({"table.columns.age.range": "18"}, "missing"),
        ({"sites": ["a", "z"]}, "not enrolled: z. See Sites."),
        ({"patients": "12 and 40"}, 'This is "12 and 40"'),
        ({"events": "0.15"}, "from 1 to 99"),
        ({"best": "80"}, "between 0.5 and 1"),
    ],
    ids=str,
)
def test_a_mistake_stands_beside_its_field_survives_a_reload_and_offers_nothing(console, service, changes, said):
    page = console.get(console.send(console.draft("outcome"), "preview", changes).url)
    assert set(page.faults) == set(changes)
    assert said in page.faults[next(iter(changes))]
    assert {name: page.fields[name] for name in changes} == changes
    if not {"patients", "events", "best"} & set(changes):
        assert "cannot run yet" in console.send(page, "run", {"confirmed": "yes"}).words
    assert service.studies() == []


def test_the_forecast_is_that_of_study_check(console, rtfed):
    page = console.send(console.draft("outcome"), "preview", {"patients": "300, 500; 900", "events": "15"})
    until(lambda: "Forecast for 1,700 patients at 3 sites" in console.get(page.url).words)
    checked = rtfed("study", "check", "outcome", "--patients", "300,500,900", "--events", "0.15", "--json")
    assert "".join(f"{way['score']:.3f}" for way in json.loads(checked.out)) in console.get(page.url).words


def test_a_slow_forecast_holds_up_neither_its_page_nor_the_faults(console, monkeypatch):
    go, outlook = threading.Event(), building.outlook
    monkeypatch.setattr(building, "outlook", lambda *asked: go.wait(120) and outlook(*asked))
    page = console.draft("kbp")
    assert "The noise is being worked out" in page.words
    assert list(console.send(page, "preview", {"epsilon": "0"}).faults) == ["epsilon"]
    console.send(page, "preview", {"epsilon": "3"})
    go.set()
    until(lambda: "Epsilon 3 " in console.get(page.url).words)


def test_a_change_touches_only_its_own_line_and_typed_text_stays_text(console):
    text = load_task("outcome").study_file.read_text().replace("# lkb =", "equation.terms = { age = 0.1 }\n# lkb =")
    page = console.send(console.opened(text), "preview", {"epsilon": "2.5"})
    assert console.file(page) == text.replace("epsilon = 4.0", "epsilon = 2.5")
    page = console.send(console.send(page, "preview", {"title": ODD}), "add-column", {"column": ODD[:40]})
    expected = tomllib.loads(text) | {"epsilon": 2.5, "title": ODD}
    expected["table"]["columns"][ODD[:40]] = {"type": "yes-no"}
    assert tomllib.loads(console.file(page)) == expected
    for shown in (page, console.get("studies"), console.get(f"{page.url}/text")):
        assert "<script>alert" not in shown.html


def test_a_default_that_depends_on_the_privacy_is_not_frozen_by_the_form(console):
    page = console.send(console.draft("pneumonitis"), "preview", {"privacy": "none"})
    assert tomllib.loads(console.file(page)) == tomllib.loads(load_task("pneumonitis").study_file.read_text()) | {
        "privacy": "none"
    }


def test_columns_and_models_are_added_and_removed_and_an_overtaken_form_changes_nothing(console):
    first = console.draft("outcome")
    page = console.send(first, "", {"add": "settings.models"})
    page = console.send(page, "preview", {"settings.models.1.name": "second", "settings.models.1.predictors": "age"})
    assert "Remove this" in console.send(page, "", {"remove": "settings.models.0"}).words
    page = console.send(page, "", {"remove": "settings.models.0", "confirmed": "yes"})
    page = console.send(page, "remove-columns", {"unwanted": ["table.columns.smoker"], "confirmed": "yes"})
    page = console.send(page, "", {"column": "entered"})
    assert "table.columns.entered.type" in page.fields
    assert "changed on another page" in console.send(first, "preview", {"title": "Stale"}).words
    study = tomllib.loads(text := console.file(page))
    assert study["settings"]["models"] == [{"name": "second", "predictors": ["age"]}]
    assert ("smoker" in study["table"]["columns"], study["title"] == "Stale", "# for the whole" in text) == (
        False,
        False,
        True,
    )


def test_the_text_can_be_edited_and_a_draft_is_discarded_after_a_question(console, service):
    page = console.draft("kbp")
    text = console.send(page, "text")
    assert "not valid TOML" in console.send(text, "keep", {"text": "task ="}).faults["text"]
    page = console.send(text, "keep", {"text": 'task = "kbp"\r\nepsilom = 2'})
    assert 'Did you mean "epsilon"?' in page.words
    console.send(page, "discard")
    assert len(service.drafts().all()) == 1
    console.send(page, "discard", {"confirmed": "yes"})
    assert service.drafts().all() == []


def test_a_validation_takes_only_the_model_that_it_names(console):
    page = console.opened(console.file(console.draft("outcome", {"model": ("model.rtfed", MODEL.read_bytes())})))
    assert "whose file the console does not have" in page.words
    assert "SHA-256 is another" in console.post(page.url, {"model": ("m.rtfed", "other")}, do="attach").faults["model"]
    assert "The study is valid" in console.post(page.url, {"model": ("m.rtfed", MODEL.read_bytes())}, do="attach").words


def test_a_study_is_offered_after_a_question_keeps_a_command_out_and_stops_after_another(
    console, service, rtfed, tmp_path
):
    page = console.send(console.draft("outcome"), "preview", {"title": ODD, "sites": ["a", "b"]})
    (file := tmp_path / "study.toml").write_text(console.file(page))
    assert "It goes to a, b" in console.send(page, "run").words
    assert service.studies() == []
    page = console.send(page, "run", {"confirmed": "yes"})
    try:
        until(lambda: service.studies()[0].running)
        page, (status,) = console.get(page.url), service.studies()
        assert all(
            words in page.words for words in ("Waiting for a, b", "server is not running", status.roster_fingerprint)
        )
        assert "<script>alert" not in page.html + console.get("").html + console.post(page.url, do="stop").html
        refused = rtfed("study", "run", file, "--out", tmp_path / "out", "--home", service.folder)
        assert ("being run by another process" in refused.err, service.studies()) == (True, [status])
    finally:
        console.post(page.url, do="stop", confirmed="yes")
    until(lambda: "data-live" not in console.get(page.url).html)
    assert [(study.state, study.running) for study in service.studies()] == [("stopped", False)]
    assert console.http.get(f"{page.url}/study.toml").text == file.read_text()


def test_a_study_that_a_command_runs_is_left_alone_and_can_be_copied(console, home, service, tmp_path):
    with closing(open_study(home, load_study("planner-bot"), tmp_path / "out", to_run=True)) as journal:
        path, (before,) = f"studies/{journal.terms.id}", service.studies()
        assert "A command, or another console, runs it" in console.get(path).words
        assert "running already" in console.post(path, do="resume").words
        assert service.drafts().begin(service.drafts().new(service.draft_study("planner-bot")), 0) == journal.terms.id
        assert service.studies() == [before]
    with closing(open_study(home, load_study("pneumonitis"), tmp_path / "other")) as journal:
        (tmp_path / "copy.toml").write_text(console.file(console.post(f"studies/{journal.terms.id}", do="copy")))
    assert load_study(tmp_path / "copy.toml") == load_study("pneumonitis")


def test_results_are_served_from_the_home_and_no_page_changes_what_is_stored(console, home, service, tmp_path):
    (file := tmp_path / "study.toml").write_text(service.draft_study("outcome", model=MODEL, evaluate_only=True))
    study, start = real_study(file, MODEL)
    with closing(open_study(home, study, tmp_path / "out")) as journal:
        journal.files.keep_start(MODEL)
        keep_made(journal.files, Made(start.file.model, {}, cut_short=True), start)
        path = f"studies/{journal.terms.id}"
    (tmp_path / "out" / "mine.txt").write_text("A user's own file")
    assert "Write the report" in console.get(path).words
    service.keep_results(journal.terms.id)
    draft, before = console.post(path, do="copy"), stored(tmp_path)
    assert (draft.faults, file_sha256(MODEL) in draft.words, "The study is valid" in draft.words) == ({}, True, True)
    for address in ("", "sites", "studies", "new", path, f"{path}/results/report.html", draft.url, f"{draft.url}/text"):
        assert console.http.get(address).status_code == 200
    names = zipfile.ZipFile(io.BytesIO(console.http.get(f"{path}/results.zip").content)).namelist()
    assert ({"report.html", "metrics.json"} <= set(names), "mine.txt" in names) == (True, False)
    assert stored(tmp_path) == before


def test_the_list_notices_when_a_finished_study_is_owed_to_a_site_again(home, service, tmp_path):
    with closing(open_study(home, load_study("outcome"), tmp_path / "out")) as journal:
        folder = journal.files
    folder.made.mkdir()
    for site in "abc":
        folder.note(site, delivery="done")
    for age_seconds, state in ((60, "finished"), (30, "delivery")):
        for path in (folder.path, folder.path / "sites"):
            os.utime(path, (time.time() - age_seconds,) * 2)
        assert [study.state for study in service.studies_in_brief()] == [state]
        folder.note("b", delivery="due")


def test_a_command_and_the_console_at_once_lose_nothing(console, service, tmp_path):
    command = [
        sys.executable,
        "-m",
        "rtfed",
        "server",
        "invite",
        "d",
        "--out",
        tmp_path / "d",
        "--home",
        service.folder,
    ]
    page, invited = console.draft("kbp"), ["d"]
    typed = {"title": "One", "responsible": "Two", "recipients": "Three", "cohort": "four"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: console.post(page.url, do="preview", edition=0, **{key: typed[key]}), typed))
        while process.poll() is None or len(invited) == 1:
            invited.append(f"site-{len(invited)}")
            console.post("sites", do="invite", site=invited[-1])
    assert {site.id for site in service.sites() if site.state == "invited"} == set(invited)
    assert typed.items() <= console.get(page.url).fields.items()


def test_in_a_browser_faults_and_forecast_follow_the_form_and_a_killed_console_pauses_its_study(
    start_console, open_page, home, service
):
    process = start_console("server", home.folder)
    page = open_page(f"{process.url}new/outcome")
    page.get_by_label("Table", exact=True).set_input_files({"name": "t.csv", "mimeType": "", "buffer": TABLE.encode()})
    page.get_by_label("Outcome column").select_option("status")
    page.get_by_label("Its values that mean the event").fill("2")
    expect(page.locator("#understood")).to_contain_text("The event is where it is 2.")
    with page.expect_event("load"):
        page.get_by_role("button", name="Continue").click()
    epsilon, forecast = page.get_by_label("Epsilon"), page.locator("#forecast")
    epsilon.fill("four")
    expect(page.locator("#error-epsilon")).to_contain_text('"four" is not a number')
    expect(epsilon).to_be_focused()
    epsilon.fill("2")
    page.get_by_label("Patients at each site").fill("400")
    expect(forecast).to_contain_text("Forecast for 1,200 patients at 3 sites")
    expect(forecast).to_contain_text("Epsilon 2 ")
    page.reload()
    expect(epsilon).to_have_value("2")
    page.get_by_label("Title").fill("Typed last")
    with page.expect_event("load"):
        page.get_by_role("link", name="Studies").click()
    until(lambda: service.drafts().all()[0].title == "Typed last")
    page.go_back()
    page.get_by_role("button", name="Run the study").click()
    page.get_by_role("button", name="Offer the study").dblclick(delay=30)
    expect(page.get_by_role("heading", level=1)).to_have_text("Typed last")
    until(lambda: [study.running for study in service.studies()] == [True])
    process.kill()
    until(lambda: not is_held(next(home.studies_folder.iterdir()) / "run.lock"))
    assert [(study.state, study.running) for study in service.studies()] == [("approval", False)]


def test_a_page_that_another_has_overtaken_undoes_nothing_and_offers_nothing(console, service):
    first = console.draft("outcome")
    second, question = console.get(first.url), console.send(first, "run")
    for epsilon in ("2", "1"):
        console.send(second, "preview", {"epsilon": epsilon, "sites": ["a", "b"]})
    for page, do, changes in ((first, "preview", {"title": "Stale"}), (question, "run", {"confirmed": "yes"})):
        assert "changed on another page" in console.send(page, do, changes).words
    fields = console.get(first.url).fields
    assert (fields["epsilon"], fields["sites"], service.studies()) == ("1", ["a", "b"], [])


def test_a_site_that_joins_during_the_question_is_not_offered_the_study_unasked(console, home, service):
    question = console.send(console.draft("outcome"), "run")
    enrol(home, home.invite("late", 1))
    assert "It goes to a, b, c, late" in console.send(question, "run", {"confirmed": "yes"}).words
    assert service.studies() == []


def test_a_slow_table_shows_progress_survives_a_reload_and_is_then_deleted(console, monkeypatch):
    go, read, columns_in = threading.Event(), [], CoordinatorService.columns_in

    def slowly(service, table):
        read.append(table)
        go.wait(120)
        return columns_in(service, table)

    monkeypatch.setattr(CoordinatorService, "columns_in", slowly)
    monkeypatch.setattr(starting, "_WAIT_SECONDS", 0)
    page = console.post("new/outcome", {"table": ("ours.csv", TABLE)}, do="draft", event="status", values="2")
    assert "Drafting a study from ours.csv" in console.get(page.url).words
    go.set()
    until(lambda: "The event is where it is 2" in console.get(page.url).words)
    assert [table.exists() for table in read] == [False]


def test_a_server_that_does_not_answer_holds_up_no_page(console, home, monkeypatch):
    gives_up, ended = threading.Event(), []
    monkeypatch.setattr("rtfed_server.control.ControlClient.presence", lambda _: ended.append(gives_up.wait(120)))
    with in_turn(home.lock_file, "a server"):
        assert all("not answering" in console.get(path).words for path in ("", "sites"))
        assert ended == []
        gives_up.set()
        until(lambda: ended)


def test_every_label_is_that_of_a_key_which_a_study_can_have():
    kinds = [type(load_study("kbp")), *(type(load_task(task).defaults(private=True)) for task in task_names())]
    schemas = json.dumps([kind.model_json_schema() for kind in kinds])
    assert [key for key in KEY_WORDS if f'"{key}": {{' not in schemas] == []
