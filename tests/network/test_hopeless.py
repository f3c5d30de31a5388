"""A study that is far too small, with real processes."""

import json

import numpy as np

from rtfed.studies.registry import load_task
from rtfed_sim.network import UNHURRIED

SITES = ("aarhus", "bern", "cork")


def test_a_hopeless_study_is_foretold_then_stops_at_its_first_count_and_returns_the_rest(parties, rtfed, tmp_path):
    def at(party, *arguments):
        done = rtfed(*arguments, "--home", parties.folder / party)
        assert done.status == 0, done.err
        return json.loads(done.out) if "--json" in arguments else " ".join(done.out.split())

    parties.enrol(SITES, UNHURRIED)
    rng = np.random.default_rng(0)
    for site in SITES:
        rows = [f"{site}{n},{rng.integers(40, 80)},{n % 2},0,{rng.integers(20, 70)},{n // 2 % 2}\n" for n in range(4)]
        header = "patient_id,age,smoker,dental_extraction,Mandible:D30%,osteoradionecrosis\n"
        (tmp_path / f"{site}.csv").write_text("".join([header, *rows]))
        at(site, "client", "add", "outcome", tmp_path / f"{site}.csv")
        parties.start(site)
    # The table by centre gets more of the budget. With the default's noisier count, one run in nine would go on.
    study = tmp_path / "study.toml"
    study.write_text(load_task("outcome").study_file.read_text().replace("by_centre = false", "by_centre = true"))
    run = parties.start("run", "study", "run", study, "--out", tmp_path / "out")
    for site in SITES:
        parties.wait_until(lambda site=site: at(site, "client", "studies", "--json"))
        (offer,) = at(site, "client", "studies", "--json")
        assert "will probably not answer" in at(site, "client", "approve", offer["id"], "--yes")
        if site == SITES[0]:
            reserved = at(site, "client", "ledger", "--json")[0]["budget_percent"]

    assert run.wait(120) == 1
    assert "too few for the study to answer" in parties.log("run")
    assert "too few for the study to answer" in at("server", "study", "status")
    assert not (tmp_path / "out" / "model.rtfed").exists()
    del parties.processes["run"]  # It has failed, as it should.
    parties.wait_until(lambda: not parties.sites[SITES[0]].ledger.study(offer["id"]).open)
    (cost,) = at(SITES[0], "client", "ledger", "--json")
    assert cost["rounds"] == 1
    assert 0 < cost["budget_percent"] < reserved / 4
