"""Runs studies of tables on generated patients, and keeps each one's journal beside the model that it gave.

It is written for rtfed 0.1, and runs only with that. Usage: python tests/formats/make_journals.py NEW_ARCHIVE.tar.xz
"""

import sys
import tarfile
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from rtfed.federation.extraction import extract
from rtfed.federation.model_file import ModelFile
from rtfed.federation.studies import changed, load_study, load_task, plan_of, settings_of

from rtfed.privacy.release import Part
from rtfed.schema.card import Card, Privacy
from rtfed_server.journal import Journal, Journaled
from rtfed_server.results import fit_and_score
from rtfed_sim.consortium import run_consortium

PATIENTS = 120
NOISY, EXACT = {"epsilon": 500.0}, {"privacy": "none"}
"""So little noise that a later release would weight the patients in another way."""
AGE = {"type": "number", "range": [18, 100], "if_missing": "keep"}
EVENT = {"type": "yes-no", "outcome": True}
DAYS = {"type": "number", "unit": "days", "range": [0, 8000], "outcome": True}
COLUMNS = {"age": AGE, "smoker": {"type": "yes-no", "fill": "no"}, "event": EVENT}
TABLES = {"outcome": COLUMNS, "survival": COLUMNS | {"days": DAYS}, "describe": COLUMNS | {"days": DAYS}}
SEVERAL = {"learners": [{"kind": "tree", "depth": 1}, {"kind": "logistic", "steps": 5}], "folds": 2}
OTHERS = [{"kind": "svm", "kernel": "rbf", "frequencies": 2, "steps": 4}, {"kind": "forest", "trees": 2, "depth": 2}]
MODELS = [SEVERAL, *({"learners": [learner]} for learner in ({"steps": 5}, *OTHERS))]
SVR = {"method": "svr", "steps": 3}
KINDS = {
    "outcome-private": ("outcome", NOISY, {"models": MODELS, "leave_one_site_out": 2}),
    "outcome-exact": ("outcome", EXACT, {"models": MODELS, "final_fit": True, "by_centre": True}),
    "survival-private": ("survival", NOISY, {"models": [{"steps": 5}, SVR], "what_if": ["age"]}),
    "survival-exact": ("survival", EXACT, {"intervals": 4, "final_fit": True, "what_if": ["age"]}),
    "describe-private": ("describe", NOISY, {}),
}


def keep(study, folder):
    task, settings = load_task(study.task), settings_of(study)
    cases = extract(task, settings, task.demo(settings, 0)[:PATIENTS]).cases
    held_out = round(len(cases) * study.held_out_share)
    sites = {
        f"site-{number + 1}": {Part.TRAINING: cases[held_out:][number::3], Part.HELD_OUT: cases[:held_out][number::3]}
        for number in range(3)
    }

    def conduct(federation):
        with closing(Journal.create(folder, federation._terms, Path("out"), 0)) as journal:
            federation._rounds = Journaled(journal, federation._rounds)
            made = fit_and_score(study, federation)
            journal.enter("finished")
        return made

    made = run_consortium(study, plan_of(study), sites, conduct, 0)
    card = Card(
        task=study.task,
        arm="private" if study.private else "federated",
        study=study,
        settings=settings.model_dump(mode="json"),
        sites=tuple(sites),
        privacy=Privacy(private=False, statement="Generated patients."),
        scores={},
        simulated=True,
    )
    ModelFile(card, made.model).save(folder / "model.rtfed")


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit(__doc__)
    with TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:xz") as archive:
        for name, (task, privacy, settings) in KINDS.items():
            study = changed(load_study(task), **privacy, settings=settings, table={"columns": TABLES[task]})
            keep(study, folder := Path(scratch, name))
            archive.add(folder, name, filter=lambda entry: entry.replace(uname="", gname="", deep=False))
