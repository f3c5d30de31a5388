"""A study from invitation to advice, in a browser, between a real server and real sites."""

import json
import zipfile

import pytest
from playwright.sync_api import expect

from rtfed.studies.model_file import load_model
from rtfed_client.home import SiteHome
from rtfed_client.policy import Policy
from rtfed_sim.network_parties import Parties

TITLE = "<img src=x onerror=alert(1)> Parotids & cord"
AT_ONCE = Policy(reply_step_seconds=0)


@pytest.fixture
def parties(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with Parties(tmp_path) as running:
        running.start("server")
        yield running


def press(page, label):
    """By keyboard, like `follow`. A key, unlike a click, returns before the browser has begun to leave the page."""
    with page.expect_event("load"):
        page.get_by_role("button", name=label, exact=True).press("Enter")


def follow(page, label):
    with page.expect_event("load"):
        page.get_by_role("link", name=label, exact=True).first.press("Enter")


def fill(page, label, text):
    page.get_by_label(label, exact=True).fill(str(text))


def sees(page, text):
    expect(page.get_by_role("main")).to_contain_text(text)


def saved(page, role, label, path):
    with page.expect_download() as download:
        page.get_by_role(role, name=label, exact=True).click()
    download.value.save_as(path)
    return path


def join(site, invitation):
    site.get_by_label("Invitation", exact=True).set_input_files(invitation)
    site.get_by_label("Way out of this network").select_option("none")
    press(site, "Join")


def export(folder, patients):
    folder.mkdir()
    for patient in patients:
        (folder / patient.name).symlink_to(patient)
    return folder


def test_a_study_from_invitation_to_advice_with_the_usual_mistakes(
    parties, start_console, open_page, rtfed, openkbp, tmp_path
):
    patients = sorted((openkbp / "train-pats").iterdir())
    ours, theirs = export(tmp_path / "ours", patients[:7]), export(tmp_path / "theirs", patients[7:10])
    north, south = tmp_path / "north", tmp_path / "south"
    consoles = start_console("client", north), start_console("server", parties.server.folder)
    site, coordinator = (open_page(console.url) for console in consoles)

    # North's admin uses the console, and south's the commands.
    parties.enrol(["south"], AT_ONCE)
    parties.start("south")
    assert rtfed("client", "add", "kbp", theirs, "--home", south).status == 0
    follow(coordinator, "Sites")
    fill(coordinator, "Site's name", "north wing")
    with coordinator.expect_event("load"):
        coordinator.keyboard.press("Enter")
    expect(coordinator.get_by_label("Site's name")).to_have_attribute("aria-invalid", "true")
    fill(coordinator, "Site's name", "north")
    invitation = saved(coordinator, "button", "Download the invitation", tmp_path / "invitation.json")

    follow(site, "Join a coordinator")
    (tmp_path / "minutes.txt").write_text("Not an invitation")
    join(site, tmp_path / "minutes.txt")
    expect(site.locator("main .error").first).to_be_visible()
    join(site, invitation)
    sees(site, "client is not running")
    parties.sites["north"] = SiteHome.open(north)
    sees(coordinator, parties.sites["north"].membership.member.fingerprint)
    sees(site, parties.server.coordinator.fingerprint)
    parties.set_policy("north", AT_ONCE)
    parties.start("north")

    follow(coordinator, "New study")
    follow(coordinator, "kbp")
    press(coordinator, "Continue")
    fill(coordinator, "Title", TITLE)
    fill(coordinator, "Epsilon", "-4")
    expect(coordinator.locator("#faults")).to_contain_text("Epsilon")
    fill(coordinator, "Epsilon", "3")
    fill(coordinator, "Patients at each site", "7, 3")
    expect(coordinator.locator("#forecast")).to_contain_text("Forecast for 10 patients at 2 sites")
    coordinator.get_by_label("Stop a hopeless study").select_option("no")
    press(coordinator, "Run the study")
    press(coordinator, "Offer the study")
    sees(coordinator, "Its admin has yet to decide.")

    follow(site, "Studies")
    follow(site, TITLE)
    sees(site, 'This site has no cohort "kbp"')
    follow(site, "Add it")
    fill(site, "Folder or table", tmp_path / "nowhere")
    press(site, "Add the cohort")
    expect(site.locator("main .error").first).to_be_visible()
    fill(site, "Folder or table", f'"{ours}"')
    press(site, "Add the cohort")
    sees(site, "Patients: 7 now")

    # A command excludes a patient while the page still offers to approve the study with them.
    follow(site, "Studies")
    follow(site, TITLE)
    press(site, "Read the patients")
    site.reload()
    sees(site, "Taking part: 7")
    assert rtfed("client", "exclude", patients[6].name, "--home", north).status == 0
    site.get_by_label("The patient IDs are stable").check()
    press(site, "Approve")
    sees(site, "nothing was approved")
    assert parties.sites["north"].ledger.studies() == []
    press(site, "Read the patients")
    sees(site, "Taking part: 6")
    site.get_by_label("The patient IDs are stable").check()
    press(site, "Approve")
    press(site, "Approve the study")
    sees(site, "Rounds answered")
    sees(coordinator, "Waiting for south.")

    # Both consoles and north's client are killed, and started again.
    for console in consoles:
        console.kill()
    parties.kill("north")
    expect(coordinator.get_by_text("The console does not answer.")).to_be_visible()
    site = open_page(start_console("client", north).url)
    follow(site, TITLE)
    sees(site, "client is not running")
    parties.start("north")
    coordinator = open_page(start_console("server", parties.server.folder).url)
    follow(coordinator, TITLE)
    press(coordinator, "Resume")
    (offer,) = json.loads(rtfed("client", "studies", "--json", "--home", south).out)
    assert rtfed("client", "approve", offer["id"], "--yes", "--home", south).status == 0
    model = saved(coordinator, "link", "Download the model", tmp_path / "model.rtfed")
    card = load_model(model).card
    assert (card.sites, card.study.title, card.study.epsilon) == (("north", "south"), TITLE, 3)
    follow(coordinator, "Open the report")
    expect(coordinator.get_by_role("heading", level=1)).to_contain_text(TITLE)

    press(site, "Work out the results")
    with zipfile.ZipFile(saved(site, "link", "Save all files", tmp_path / "results.zip")) as results:
        assert results.read("model.rtfed") == model.read_bytes()
    fill(site, "Name for the model", "parotids")
    site.get_by_role("button", name="Sign off", exact=True).press("Enter")
    expect(site.get_by_label("Signed off by")).to_be_focused()
    fill(site, "Signed off by", "The physicist on duty")
    fill(site, "Note", "For this test only.")
    press(site, "Sign off")
    press(site, "Sign it off")
    sees(site, 'Signed off as "parotids"')

    follow(site, "Advice")
    fill(site, "Patient ID", patients[6].name)
    press(site, "Work out the advice")
    expect(site.locator("main .error, main .field-error:not(:empty)").last).to_contain_text("excluded")
    fill(site, "Patient ID", "")
    fill(site, "Folder or table of a new patient", new := openkbp / "validation-pats" / "pt_201")
    press(site, "Work out the advice")
    sees(site, "pt_201")
    follow(site, "Advice")
    follow(site, "pt_201")
    advised = saved(site, "link", "pt_201/dvh.csv", tmp_path / "dvh.csv")
    assert rtfed("predict", model, new, "--out", tmp_path / "by-command").status == 0
    assert advised.read_bytes() == (tmp_path / "by-command" / "pt_201" / "dvh.csv").read_bytes()
    follow(site, "Open the report")
    expect(site.get_by_text("The physicist on duty")).to_be_visible()

    (cost,) = json.loads(rtfed("client", "ledger", "--json", "--home", north).out)
    assert (cost["patients"], cost["epsilon"]) == (6, pytest.approx(3, abs=0.01))
