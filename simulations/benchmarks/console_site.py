"""Times every page of a real `rtfed client console` at a large site, or remakes the manual's pictures.

Usage: python simulations/benchmarks/console_site.py [PATIENTS [STUDIES]]
       python simulations/benchmarks/console_site.py pictures docs/pictures

The site has a table and a DICOM cohort of PATIENTS generated patients each (5,000), who have all passed a receiver.
Of its STUDIES (100), four are offers, five are running and the others have finished. Every patient is in every one
that was approved, with 200 releases in the log. The pictures need Debian's Chromium.
"""

import io
import os
import shutil
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import httpx
from console_site_home import PEERS, console, finish, joined, offer, write_necks, write_small_plans, write_table

from rtfed.schema.stored import write_stored
from rtfed.studies.registry import changed, load_study
from rtfed_client import approval
from rtfed_client.advising import Asked
from rtfed_client.receiver.inbox import Inbox, Received, key_of
from rtfed_client.service import SiteService

REPEATS, RELEASES = 5, 200
WORKING = 'class="working"'


def large_site(folder: Path, patients: int, studies: int) -> dict[str, str]:
    """Returns the IDs that its pages need."""
    home, site = joined(folder / "home"), SiteService(folder / "home")
    site.add_cohort("outcome", write_table(folder / "table" / "clinical.csv", patients), most_patients=2 * patients)
    site.add_cohort("kbp", write_small_plans(folder / "plans", patients), most_patients=2 * patients)
    inbox = Inbox(home.folder, "kbp")
    for number in range(1, patients + 1):
        waiting_for = "" if number % 50 else "the dose of its plan"
        record = Received(id=f"SIM-{number:04d}", last=datetime.now(UTC), judged=1, waiting_for=waiting_for)
        inbox.folder_of(key_of(record.id)).mkdir(parents=True)
        write_stored(inbox.folder_of(key_of(record.id)) / "patient.json", record)
    study = changed(load_study("outcome"), epsilon=0.8)
    offers = [offer(home, study) for _ in range(studies)]
    proposal = site.prepare_approval(offers[0].terms.id)
    for offered in offers[:-4]:
        approval.approve(home, offered, proposal.able, proposal.timetable, proposal.cohort)
        with home.ledger.writing() as ledger:
            calls = [(offered.terms.id, name, one.release.calls) for name, one in offered.budget().allowances.items()]
            ledger.executemany("INSERT INTO calls VALUES (?, ?, ?)", calls)
            entries = [(offered.terms.id, f"round {number}") for number in range(RELEASES)]
            ledger.executemany("INSERT INTO log (study, event, detail) VALUES (?, 'released', ?)", entries)
    finish(offers[0])
    for offered in offers[1:-9]:
        shutil.copy(offers[0].model_file, offered.model_file)
        offered.end("finished")
        offered.features_file.unlink()
    site.exclude("SIM-0002")
    site.sign_off("orn", site.results(offers[0].terms.id).models["private"], by="physicist", note="Generated.")
    advice = site.advise("orn", None, "SIM-0001", Asked(cohort="outcome"))
    home.close()
    ids = {"finished": offers[0], "running": offers[-5], "offer": offers[-1]}
    return {name: offered.terms.id for name, offered in ids.items()} | {"advice": advice.id}


def until_done(browser: httpx.Client, path: str) -> tuple[float, float]:
    """The seconds until the page shows no progress, and those of the slowest answer meanwhile, the overview's too."""
    began, answers = time.monotonic(), [browser.get(path).raise_for_status()]
    while WORKING in answers[-1].text:
        time.sleep(0.5)
        answers += [browser.get(page).raise_for_status() for page in ("", path)]
    assert 'class="error"' not in answers[-1].text.partition("<main")[2], answers[-1].text
    return time.monotonic() - began, max(answer.elapsed.total_seconds() for answer in answers)


def press(browser: httpx.Client, path: str, **form: str) -> None:
    answer = browser.post(path, data=form, headers={"origin": str(browser.base_url).rsplit("/", 2)[0]})
    assert not answer.is_error, answer.text
    seconds, slowest = until_done(browser, path)
    print(
        f"{form['do']} at /{path}: answered in {answer.elapsed.total_seconds():.2f} s, and done {seconds:.1f} s later."
        f" The slowest page meanwhile took {slowest:.2f} s."
    )


def time_pages(folder: Path, patients: int, studies: int) -> None:
    ids = large_site(folder, patients, studies)
    ledger_mb = (folder / "home" / "ledger.sqlite").stat().st_size >> 20
    print(f"{patients:,} patients and {studies} studies. The ledger has {ledger_mb} MB.")
    paths = [
        *("", "connection", "cohorts", "cohorts/outcome", "cohorts/outcome/columns", "cohorts/outcome/ids"),
        *("cohorts/kbp", "cohorts/kbp/names", "cohorts/kbp/plans", "cohorts/kbp/patient?id=SIM-0001"),
        *("cohorts/kbp/pictures", "cohorts/kbp/received", "studies"),
        *(f"studies/{ids[name][:12]}" for name in ("offer", "running", "finished")),
        *("models", "advice", f"advice/{ids['advice']}", "exclusions", "budget", "log", "log?find=approved", "peers"),
    ]
    with console(folder / "home") as url, httpx.Client(base_url=url, trust_env=False, timeout=60) as browser:
        press(browser, "cohorts/outcome", do="check", purpose=ids["offer"])
        press(browser, "cohorts/kbp", do="check", purpose="")
        press(browser, f"studies/{ids['offer'][:12]}", do="prepare")
        for cohort in ("outcome", "kbp"):
            assert f"Usable ({patients - 1:,})" in browser.get(f"cohorts/{cohort}").text
        print(f"{'page':<36}{'first':>8}{'median':>8}{'slowest':>8}  (s)")
        everything = []
        for path in paths:
            seconds, note = [], ""
            for _ in range(REPEATS):
                answer = browser.get(path).raise_for_status()
                seconds.append(answer.elapsed.total_seconds())
                if WORKING in answer.text:
                    note = f"  first with progress, and whole {until_done(browser, path)[0]:.1f} s later"
            print(f"{'/' + path:<36}{seconds[0]:8.2f}{statistics.median(seconds):8.2f}{max(seconds):8.2f}{note}")
            everything += seconds
        assert "<figure>" in browser.get("cohorts/kbp/pictures").text
        median, slowest = statistics.median(everything), max(everything)
        print(f"All {len(everything)} answers: median {median:.2f} s, slowest {slowest:.2f} s.")
        press(browser, "peers", do="pin", fingerprint=PEERS[0].fingerprint)
        press(browser, f"studies/{ids['running'][:12]}", do="reject", state="approved", confirmed="yes")
        press(browser, "exclusions", do="exclude", patient="SIM-0003", confirmed="yes")


def make_pictures(folder: Path, out: Path) -> None:
    from PIL import Image
    from playwright.sync_api import sync_playwright

    home, site = joined(folder / "home"), SiteService(folder / "home")
    site.add_cohort("kbp", write_necks(folder / "necks", 9))
    site.add_cohort("outcome", write_table(folder / "table" / "clinical.csv", 400))
    site.add_cohort("mandible", write_table(folder / "own" / "clinical.csv", 400, own_words=True))
    finished, running, offered = (
        offer(home, changed(load_study("outcome"), title=f"{title} (simulated)"))
        for title in (
            "Osteoradionecrosis of the mandible",
            "Osteoradionecrosis, second round",
            "Risk of a complication",
        )
    )
    for study in (finished, running):
        site.approve(site.prepare_approval(study.terms.id))
    finish(finished)
    out.mkdir(parents=True, exist_ok=True)
    with console(home.folder) as url, home.as_only_client(), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
        page = browser.new_page(viewport={"width": 1100, "height": 640})
        page.set_default_timeout(90_000)

        def click(name: str) -> None:
            page.get_by_role("button", name=name, exact=True).click()

        def shoot(name: str, awaited: str, height: int = 640) -> None:
            page.get_by_text(awaited).first.wait_for()
            page.locator("footer").evaluate("footer => footer.remove()")  # It has the home's path.
            picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB").crop((0, 0, 1100, height))
            picture.quantize(128, Image.Quantize.FASTOCTREE).save(out / f"site-{name}.png", optimize=True)

        page.goto(url)
        shoot("overview", "What needs you", 370)
        for cohort, task in (("kbp", "kbp"), ("mandible", "outcome")):
            page.goto(f"{url}cohorts/{cohort}?for={task}")
            click("Check the cohort")
            page.get_by_text("Checked 2").or_(page.get_by_text("There is no column")).wait_for()
        page.goto(f"{url}cohorts/kbp/names")
        page.get_by_label("What L parotid old is").select_option(label="Nothing: ignore it")
        shoot("names", "Not saved yet")
        page.goto(f"{url}cohorts/mandible/columns")
        page.get_by_label("Header for smoker").select_option(label="Tabak")
        page.get_by_label("Meaning of Raucher in smoker").select_option(label="yes")
        shoot("columns", "Newly usable")
        page.goto(f"{url}studies/{offered.terms.id}")
        click("Read the patients")
        page.get_by_text("Taking part").wait_for()
        page.locator("#decision").evaluate("heading => heading.scrollIntoView()")
        shoot("decision", "Taking part")
        page.goto(f"{url}studies/{finished.terms.id}")
        click("Work out the results")
        shoot("results", "is better")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RTFED_CACHE"] = str(Path(scratch, "cache"))
        if sys.argv[1:2] == ["pictures"]:
            make_pictures(Path(scratch), Path(sys.argv[2]))
        else:
            patients, studies = [*map(int, sys.argv[1:]), *(5000, 100)[len(sys.argv) - 1 :]]
            time_pages(Path(scratch), patients, studies)
