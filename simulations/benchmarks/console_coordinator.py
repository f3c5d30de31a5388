"""How long each page of the coordinator's console takes, with 100 studies and 20 sites.

Usage: python simulations/benchmarks/console_coordinator.py [--pictures FOLDER]

The server, three sites and the console are real processes, and one study is built and run through the console, on
generated patients. The other 17 sites are only enrolled. The other 99 studies are entered for all 20 sites, and 89 of
them are given that study's model as delivered. `--pictures` also makes the manual's, with Playwright and Chromium.
"""

import argparse
import io
import re
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pandas as pd

from rtfed.studies.registry import changed, load_study, load_task, settings_of, task_names
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Enrolment, Member
from rtfed_client.policy import Policy
from rtfed_client.service import SiteService
from rtfed_server.home import ServerHome
from rtfed_server.opening import begin_study
from rtfed_server.service import CoordinatorService
from rtfed_server.study_folder import StudyFolder
from rtfed_sim.network_parties import Parties

REAL, SITES, STUDIES, OPEN, VIEWS = ("north", "south", "west"), 20, 100, 10, 5
TITLE = "Osteoradionecrosis (simulated patients)"
TEXTS = {"title": TITLE, "responsible": "The simulated consortium", "ethics_reference": "None: a simulation"}


class Timed:
    """Keeps the seconds of each answer, by what was asked."""

    def __init__(self, url: str) -> None:
        self.url, self.seconds = url, defaultdict(list)
        self.http = httpx.Client(base_url=url, headers={"origin": url.rsplit("/", 2)[0]}, trust_env=False, timeout=60)

    def ask(self, label: str, path: str, form: dict | None = None, files: dict | None = None) -> httpx.Response:
        began = time.perf_counter()
        answer = self.http.request("POST" if form else "GET", path, data=form, files=files)
        self.seconds[label].append(time.perf_counter() - began)
        assert answer.status_code in (200, 303), answer.text
        return answer

    def led_to(self, label: str, path: str, form: dict, files: dict | None = None) -> str:
        return self.ask(label, path, form, files).headers["location"].split("/", 2)[2]


@contextmanager
def console(parties: Parties, name: str) -> Iterator[Timed]:
    began = time.perf_counter()
    parties.start(name, "server", "console")
    parties.wait_until(lambda: "Ctrl-C" in parties.log(name))
    print(f"The console printed its address after {time.perf_counter() - began:.1f} s.")
    yield Timed(re.search(r"http\S+", parties.log(name))[0])
    parties.kill(name)


def generated_table(seed: int) -> pd.DataFrame:
    records = load_task("outcome").demo(settings_of(load_study("outcome")), seed)
    return pd.DataFrame([{"patient_id": f"{seed}-{record.id}", **record.load().clinical} for record in records])


def connect(parties: Parties) -> None:
    parties.enrol(REAL, Policy(reply_step_seconds=0.05))
    for seed, site in enumerate(REAL):
        generated_table(seed).to_csv(table := parties.folder / f"{site}.csv", index=False)
        SiteService(parties.folder / site).add_cohort("outcome", table)
        parties.start(site)
    parties.wait_until(lambda: parties.online() == set(REAL))


def approve(parties: Parties, site: str, study: str) -> None:
    parties.wait_until((parties.sites[site].studies_folder / study / "offer.json").exists)
    service = SiteService(parties.folder / site)
    service.approve(service.prepare_approval(study))


def picture(url: str, file: Path) -> None:
    """Without the footer, which names a folder of this machine."""
    from PIL import Image
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
        page = browser.new_page(viewport={"width": 1120, "height": 680})
        page.goto(url)
        page.locator("footer").evaluate("footer => footer.remove()")
        Image.open(io.BytesIO(page.screenshot())).convert("RGB").quantize(128, dither=0).save(file, optimize=True)


def real_study(parties: Parties, pictures: Path | None) -> str:
    def show(path: str, name: str) -> None:
        if pictures:
            picture(timed.url + path, pictures / f"coordinator-{name}.png")

    service = CoordinatorService(parties.server.folder)
    with console(parties, "first") as timed:
        timed.ask("", "sites", {"do": "invite", "site": "east"})
        show("sites", "sites")
        draft = timed.led_to("", "new/outcome", {"do": "draft"})
        sizes = str(len(generated_table(0)))
        timed.ask("", draft, {"do": "preview", "edition": 0, "patients": sizes, **TEXTS})
        show(draft, "draft")
        path = timed.led_to("", draft, {"do": "run", "edition": 0, "confirmed": "yes"})
        study = path.removeprefix("studies/")
        for site in REAL[:-1]:
            approve(parties, site, study)
        parties.wait_until(lambda: service.study(study).status.waiting_for == [REAL[-1]])
        show(path, "waiting")
        approve(parties, REAL[-1], study)
        parties.wait_until(lambda: service.study(study).status.state == "finished" and service.study(study).results)
        show(path, "results")
    service.revoke("east")
    return study


def fill(home: ServerHome, real: str) -> list[str]:
    """Returns the studies that it enters, the open ones first."""
    for name in (f"site-{number:02}" for number in range(len(REAL), SITES)):
        keys, invitation = Keys(), Keys(bytes.fromhex(home.invite(name, 1).secret))
        member = Member(name=name, signing=keys.public_signing, exchange=keys.public_exchange)
        home.roster.enrol(invitation.public_signing, Enrolment(member=member, node_key=keys.public_signing))
    entered, tasks = [], task_names()
    for number in range(STUDIES - 1):
        task = tasks[number % len(tasks)] if number < OPEN else "outcome"
        folder = begin_study(home, changed(load_study(task), title=f"Simulated study {number}"), None)
        for site in folder.sites:
            folder.note(site, standing="approved", delivery="due" if number < OPEN else "done")
        if number >= OPEN:
            shutil.copytree(StudyFolder(home.studies_folder / real).made, folder.made)
        entered.append(folder.id)
    return entered


def measure(timed: Timed, real: str, entered: list[str]) -> None:
    pages = {
        "overview": "",
        "sites": "sites",
        "studies": "studies",
        "studies, searched": "studies?find=study+7",
        "an open study": f"studies/{entered[0]}",
        "a finished study": f"studies/{entered[-1]}",
        "a study's results": f"studies/{real}",
        "its report": f"studies/{real}/results/report.html",
        "its zip": f"studies/{real}/results.zip",
        "the tasks": "new",
    }
    for _ in range(VIEWS):
        for label, path in pages.items():
            timed.ask(label, path)
    for task in task_names():
        timed.ask("a task's first page", f"new/{task}")
        draft = timed.led_to("making a draft", f"new/{task}", {"do": "draft"})
        timed.ask("a draft's first view", draft)
        timed.ask("a draft's text", f"{draft}/text")
        for view in range(VIEWS):
            timed.ask(
                f"a change to {task}", draft, {"do": "preview", "edition": 0, "epsilon": 2 + view, "patients": 90}
            )
    table = pd.concat(map(generated_table, range(20))).head(5000)
    assert len(table) == 5000
    files = {"table": ("table.csv", table.to_csv(index=False))}
    for _ in range(VIEWS):
        timed.ask("reading a table of 5,000", "new/outcome", {"do": "try", "event": "osteoradionecrosis"}, files)
    draft = timed.led_to("making a draft", "new/dose", {"do": "draft"})
    for view in range(VIEWS):
        sampled = {"settings.train_net": "yes", "epsilon": 2 + view, "patients": 90}
        timed.ask("a change to dose with its net", draft, {"do": "preview", "edition": 0, **sampled})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path)
    pictures = parser.parse_args().pictures
    with TemporaryDirectory() as folder, Parties(Path(folder)) as parties:
        connect(parties)
        real = real_study(parties, pictures)
        for site in REAL:
            parties.kill(site)
        entered = fill(parties.server, real)
        with console(parties, "second") as timed:
            measure(timed, real, entered)
    print(f"{'Page':<32}{'Views':>6}{'First':>8}{'Median':>8}{'Slowest':>8}  (seconds)")
    for label, seconds in timed.seconds.items():
        print(f"{label:<32}{len(seconds):>6}{seconds[0]:>8.2f}{statistics.median(seconds):>8.2f}{max(seconds):>8.2f}")


if __name__ == "__main__":
    main()
