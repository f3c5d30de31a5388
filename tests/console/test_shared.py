"""What both consoles share, on a small console of its own."""

import io
import socket
import threading
import time
import zipfile

import pytest
import uvicorn
from playwright.sync_api import expect

from rtfed.console.downloads import file_from, zipped
from rtfed.console.forms import beside
from rtfed.console.guard import MOST_MB, Address
from rtfed.console.jobs import UNEXPECTED, Jobs
from rtfed.console.paging import paged
from rtfed.console.serving import application
from rtfed.console.visit import Console, Screen
from rtfed.errors import InputError
from rtfed.events import progress, say

ODD = '"><script>alert(1)</script>{{ 7 * 7 }}\u202e'
PAGE = """
{% extends "base.html.jinja" %}{% import "ui.html.jinja" as ui with context %}
{% block heading %}Names{% endblock %}
{% block main %}
{% call ui.form(preview="try") %}
{{ ui.field("name", "Name") }}{{ ui.field("count", "Count") }}{{ ui.field("folder", "Folder") }}
{{ ui.button("add", "Add") }}{{ ui.button("work", "Work") }}
{% endcall %}
<p id="twice" data-swap>{{ twice }}</p>
<div id="job"{% if job and job.is_busy %} data-live{% endif %}>
{% if job %}{{ ui.progress(job) }}{{ job.result or "" }}{% endif %}
</div>
{% call ui.listing(names, ["Name"], "a name", "None yet.") %}
{% for name in names.rows %}<tr><td>{{ name }}</td></tr>{% endfor %}
{% endcall %}
{% endblock %}
"""


class Names:
    def __init__(self):
        self.stored, self.steps = [], threading.Semaphore(0)
        actions = {"add": self.add, "try": self.attempt, "work": self.work, "break": lambda visit: 1 / 0}
        files = Screen("/files/{name:path}", lambda visit: file_from(visit.home, visit.parts["name"]))
        everything = Screen("/all", lambda visit: zipped(visit.home, "all"))
        self.console = Console("Names", "toy", {"": "Names"}, [Screen("/", self.show, actions), files, everything])

    def show(self, visit, twice=""):
        return visit.page("names", names=paged(self.stored, visit.query, str), job=visit.jobs.find("w"), twice=twice)

    def attempt(self, visit):
        return self.show(visit, 2 * (visit.sent.number("count", int, 1, 9) or 0))

    def add(self, visit):
        name = visit.sent.required("name")
        if visit.sent.text("folder"):
            with beside("folder"):
                name = visit.sent.path("folder").joinpath(name).read_text()
        visit.confirm(f"Add {name}?", "It stays.", button="Add it")
        self.stored.append(name)
        return visit.go(visit.url(), f"Added {name}.")

    def work(self, visit):
        def counted(job):
            say("Begun.")
            return f"Counted {sum(self.steps.acquire(timeout=60) for _ in progress(range(3), 'Counting', 3))}."

        visit.jobs.start("w", "The count", visit.url(), counted)
        return visit.go(visit.url())


@pytest.fixture(scope="module", autouse=True)
def toy_package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    (folder / "toy" / "templates").mkdir(parents=True)
    (folder / "toy" / "__init__.py").touch()
    (folder / "toy" / "templates" / "names.html.jinja").write_text(PAGE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield


@pytest.fixture
def names():
    return Names()


@pytest.fixture
def client(visitor, names, tmp_path):
    return visitor(names.console, tmp_path)


@pytest.fixture
def url(names, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        address = Address(listening.getsockname()[1])
        config = uvicorn.Config(
            application(names.console, tmp_path, address), ws="none", lifespan="off", log_config=None
        )
        server = uvicorn.Server(config)
        (thread := threading.Thread(target=server.run, args=([listening],))).start()
        yield address.url
        server.should_exit = True
        thread.join()


ADDING = {"do": "add", "name": "Ann", "confirmed": "yes"}


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example:8000"},
        {"host": "127.0.0.1:8001"},
        {"host": "rebound.example:8000", "origin": "http://rebound.example:8000"},
        {"origin": "http://127.0.0.1:8001"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
    ],
    ids=str,
)
def test_with_another_host_or_from_another_origin_nothing_is_read_or_changed(client, names, headers):
    names.stored.append("Kept")
    for answer in (client.get("", headers=headers), client.post("", data=ADDING, headers=headers)):
        assert answer.status_code == 403
        assert "Kept" not in answer.text
        assert client.base_url.path not in answer.text
    assert names.stored == ["Kept"]


def test_without_the_whole_secret_nothing_is_read_or_changed(client, names):
    whole = client.base_url.path
    for path in ("/", "/static/console.js", whole[:-2] + "/", whole[:-1] + "0/", f"/x{whole}", "/%C3%A9/"):
        address = client.base_url.copy_with(path=path)
        assert client.get(address).status_code == client.post(address, data=ADDING).status_code == 403
    assert names.stored == []
    assert "Added Ann." in client.post("", data=ADDING).text


def test_a_form_that_does_not_say_where_it_comes_from_is_refused(client, names):
    del client.headers["origin"]
    assert (client.get("").status_code, client.post("", data=ADDING).status_code) == (200, 403)
    assert names.stored == []


def test_a_form_past_the_limit_is_refused_unread(client, names):
    assert client.post("", data=ADDING, headers={"content-length": str(MOST_MB * 10**6 + 1)}).status_code == 413
    assert names.stored == []


def test_no_answer_may_be_framed_or_stored(client, tmp_path):
    (tmp_path / "report.html").write_text("<p>A report")
    for answer in (*map(client.get, ("", "nowhere", "files/report.html", "all")), client.get("http://127.0.0.1:8000/")):
        assert "frame-ancestors 'none'" in answer.headers["content-security-policy"]
        assert answer.headers["cache-control"] == "no-store"


def test_only_a_folders_own_visible_files_are_handed_out(visitor, names, tmp_path):
    (home := tmp_path / "home").mkdir()
    for file in (tmp_path / "outside", home / ".record", home / "figure.svg", home / "report.html"):
        file.write_text("private")
    (home / "link").symlink_to(tmp_path / "outside")
    client = visitor(names.console, home)
    for name in ("%2E%2E/outside", ".record", "link", tmp_path / "outside"):
        assert "private" not in client.get(f"files/{name}").text
    assert zipfile.ZipFile(io.BytesIO(client.get("all").content)).namelist() == ["figure.svg", "report.html"]
    assert client.get("files/figure.svg").headers["content-disposition"].startswith("attachment")
    assert "script-src" not in client.get("files/report.html").headers["content-security-policy"]


def test_a_path_may_be_pasted_with_quotes_and_must_be_whole(client, names, tmp_path):
    (tmp_path / "Ann").write_text("From the file")
    assert "Give the whole path" in client.post("", data=ADDING | {"folder": "exports"}).text
    assert "No such file" in client.post("", data=ADDING | {"folder": tmp_path / "none"}).text
    client.post("", data=ADDING | {"folder": f' "{tmp_path}" '})
    assert names.stored == ["From the file"]


def test_a_fault_of_rtfed_is_printed_and_the_page_keeps_what_was_typed(client, capsys):
    page = client.post("", data={"do": "break", "name": "Typed"}).text
    assert UNEXPECTED in page
    assert 'value="Typed"' in page
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_long_list_is_paged_and_searched(client, names):
    names.stored += [f"name-{number:03}" for number in range(120)]
    assert [client.get("", params={"page": page}).text.count("<td>") for page in (1, 3, 99)] == [50, 20, 20]
    assert client.get("", params={"find": "NAME-11"}).text.count("<td>") == 10


def ended(job):
    while job.is_busy:
        time.sleep(0.01)
    return job.state


def test_jobs_take_turns_and_a_second_start_or_a_cancelled_one_does_nothing():
    jobs, begun, go, ran = Jobs(), threading.Event(), threading.Event(), []
    first = jobs.start("a", "", "", lambda job: (begun.set(), go.wait(60)))
    begun.wait(60)
    assert jobs.start("a", "", "", ran.append) is first
    second, third = jobs.start("b", "", "", ran.append), jobs.start("c", "", "", ran.append)
    assert ended(jobs.start("d", "", "", lambda job: None, queued=False)) == "done"
    assert (second.state, ran) == ("waiting", [])
    jobs.forget("b")
    go.set()
    assert (ended(first), ended(second), ended(third), ran) == ("done", "cancelled", "done", [third])


def test_a_jobs_mistake_is_kept_for_its_page():
    def work(job):
        raise InputError("No such cohort.")

    job = Jobs().start("a", "", "", work)
    assert (ended(job), str(job.error)) == ("failed", "No such cohort.")


def test_by_keyboard_a_mistake_is_shown_at_once_and_a_change_asks_first(open_page, url, names):
    page = open_page(url)
    page.get_by_label("Count").fill("twelve")
    expect(page.get_by_label("Count")).to_have_accessible_description('"twelve" is not a whole number from 1 to 9.')
    page.get_by_label("Count").fill("4")
    expect(page.locator("#twice")).to_have_text("8")
    expect(page.get_by_label("Count")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_label("Name")).to_be_focused()
    page.keyboard.type(ODD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading")).to_have_text(f"Add {ODD[:-1]}??")
    assert names.stored == []
    page.get_by_role("button", name="Add it").press("Enter")
    expect(page.get_by_role("cell")).to_have_text(f"{ODD[:-1]}?")
    page.reload()
    assert names.stored == [ODD]


def test_long_work_shows_its_progress_survives_a_reload_and_can_be_cancelled(open_page, url, names):
    page = open_page(url)
    page.get_by_role("button", name="Work").click()
    names.steps.release()
    expect(page.get_by_role("status")).to_contain_text("Counting: 1 of 3")
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("Counting: 1 of 3")
    names.steps.release(2)
    expect(page.locator("#job")).to_contain_text("Counted 3.")
    page.get_by_role("button", name="Work").click()
    with page.expect_event("load"):
        page.get_by_role("button", name="Cancel").click()
    names.steps.release()
    expect(page.locator("#job")).to_contain_text("The count: cancelled.")


def test_another_page_in_the_browser_can_neither_frame_the_console_nor_send_it_a_form(browser, url, names):
    names.stored.append("Kept")
    fields = "".join(f'<input name="{name}" value="{value}">' for name, value in ADDING.items())
    with browser.new_context() as context:
        page = context.new_page()
        page.set_content(f'<iframe src="{url}"></iframe><form method="post" action="{url}">{fields}<button></form>')
        assert "Kept" not in page.frames[1].content()
        page.get_by_role("button").click()
        expect(page.locator("body")).to_contain_text("No other page may open the console.")
    assert names.stored == ["Kept"]


def test_a_console_that_ends_first_lets_its_queued_work_stop():
    jobs, begun = Jobs(), threading.Event()
    job = jobs.start(
        "w", "Work", "", lambda _: [(begun.set(), time.sleep(0.01)) for _ in progress(range(999), "", 999)]
    )
    begun.wait(10)
    jobs.wind_up()
    assert job.state == "cancelled"
