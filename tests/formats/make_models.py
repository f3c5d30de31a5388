"""Makes a model of every task and kind from generated patients, and keeps what each predicts for new ones.

Usage: python tests/formats/make_models.py NEW_FOLDER
"""

import csv
import shutil
import sys
import tarfile
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom

import rtfed
from rtfed.phantoms.dicom import write_dicom
from rtfed.privacy.release import Part
from rtfed.schema.card import Privacy
from rtfed.studies.extraction import extract
from rtfed.studies.registry import budget_of, changed, load_study, load_task, settings_of
from rtfed_server.results import fit_only, model_file
from rtfed_sim.consortium import run_consortium
from rtfed_sim.output import NOT_PRIVATE

NOISY, EXACT = {"epsilon": 200.0}, {"privacy": "none"}
"""So little noise that a model of a few patients is more than noise."""
BOTH = {"private": NOISY, "exact": EXACT}
TRAINED_ON = {"kbp": 24, "dose": 9, "plan-review": 60, "pneumonitis": 60}
"""The other tasks have 240 patients."""
NEW_PATIENTS = {"kbp": 1, "dose": 1, "plan-review": 2, "pneumonitis": 2}
"""The other tasks predict for 12."""
SAME_PATIENTS = {"dose": "kbp"}
DOSE_POINTS = 400
BRIEF = {"rounds": 4, "sampling": 1.0}
PRIORITY = {"columns": {"parotid_priority": {"type": "number", "range": [0, 10]}}}
LEARNERS = {
    "logistic": {"kind": "logistic"},
    "lasso": {"kind": "logistic", "l1_ratio": 1.0, "penalty": 1.0},
    "svm": {"kind": "svm"},
    "svm-rbf": {"kind": "svm", "kernel": "rbf", "frequencies": 16},
    "tree": {"kind": "tree"},
    "forest": {"kind": "forest", "trees": 4, "depth": 3},
    "boosting": {"kind": "boosting", "trees": 4},
}


def kinds():
    """Each one's name, task, and changes to the task's default study."""
    for arm, privacy in BOTH.items():
        for task in ("describe", "adaptation"):
            yield arm, task, privacy
        for model in ("voxel", "paper"):
            yield f"{model}-{arm}", "kbp", privacy | {"settings": {"model": model}}
        yield f"voxel-{arm}", "dose", privacy | {"settings": {"net": BRIEF}}
        for name, learner in LEARNERS.items():
            yield f"{name}-{arm}", "outcome", privacy | {"settings": {"models": [{"learners": [learner]}]}}
        chosen = [{"learners": [LEARNERS["tree"], LEARNERS["logistic"]]}, {"predictors": ["age", "smoker"]}]
        yield f"several-{arm}", "outcome", privacy | {"settings": {"models": chosen, "final_fit": True}}
        yield f"hazard-{arm}", "survival", privacy
        svr = {"method": "svr", "search": {"generations": 2, "population": 6}}
        yield f"svr-{arm}", "survival", privacy | {"settings": {"models": [svr]}}
        for mode in ("review", "forecast"):
            yield f"{mode}-{arm}", "plan-review", privacy | {"settings": {"mode": mode}}
        for model in ("regional", "small"):
            yield (
                f"{model}-{arm}",
                "pneumonitis",
                privacy | {"settings": {"model": model, "small": {"schedule": BRIEF}}},
            )
    yield "net-exact", "kbp", EXACT | {"settings": {"model": "net", "net": BRIEF}}
    patch = {"model": "patch", "net": BRIEF, "patch": BRIEF | {"width": 2}}
    yield "patch-exact", "dose", EXACT | {"settings": patch, "table": PRIORITY}
    yield "unet-exact", "dose", EXACT | {"settings": {"model": "unet", "net": BRIEF, "unet": BRIEF | {"width": 2}}}
    yield "centres-exact", "survival", EXACT | {"settings": {"models": [{"baseline": "centre"}]}}
    for name in ("svm", "forest"):
        yield f"{name}-exact", "plan-review", EXACT | {"settings": {"learners": [LEARNERS[name]]}}
    narrow = {"voxel_mm": 10, "widths": [4, 8], "dense": 8, "schedule": BRIEF | {"steps": 1}}
    yield "paper-exact", "pneumonitis", EXACT | {"settings": {"model": "paper", "paper": narrow, "baselines": []}}
    yield "three-level-exact", "adaptation", EXACT | {"settings": {"state": "three-level"}}
    yield "gan-exact", "adaptation", EXACT | {"settings": {"gan": True, "gan_steps": 10}}


def trained(study):
    task, settings = load_task(study.task), settings_of(study)
    cases = extract(task, settings, task.demo(settings, 0)[: TRAINED_ON.get(study.task, 240)]).cases
    sites = {f"site-{number + 1}": {Part.TRAINING: cases[number::3]} for number in range(3)}
    made = run_consortium(study, budget_of(study), sites, lambda federation: fit_only(study, federation), 0)
    file = model_file(study, list(sites), made, None)
    marks = {"simulated": True, "generated": True, "privacy": Privacy(private=False, statement=NOT_PRIVATE)}
    return replace(file, card=file.card.model_copy(update=marks))


def export(name, folder):
    """New patients of the task, as DICOM-RT and a table."""
    study = (
        changed(load_study("dose"), table=PRIORITY, settings={"model": "patch"}) if name == "kbp" else load_study(name)
    )
    records = load_task(study.task).demo(settings_of(study), 1)[: NEW_PATIENTS.get(name, 12)]
    folder.mkdir(parents=True)
    lines = [["patient_id", *study.table.columns]]
    for patient in (record.load() for record in records):
        if name in NEW_PATIENTS:
            (folder / patient.id).mkdir()
            write_dicom(patient, folder / patient.id)
        rows = [row for row in patient.rows if row["week"] <= 4] or [patient.clinical]
        lines += [[patient.id, *map(row.get, study.table.columns)] for row in rows]
    if study.table.columns:
        with (folder / "clinical.csv").open("w", newline="") as file:
            csv.writer(file).writerows(lines)


def keep(out, kept):
    """The CSV files as they are, and of a dose some voxels that have any."""
    for file in (*out.glob("predictions.csv"), *out.glob("*/dvh.csv")):
        shutil.copy(file, kept.with_name(f"{kept.name}.{file.name}"))
    for file in out.glob("*/dose.dcm"):
        dose = pydicom.dcmread(file)
        dose_gy = dose.pixel_array.ravel() * float(dose.DoseGridScaling)
        voxels = np.sort(np.random.default_rng(0).choice(np.flatnonzero(dose_gy), DOSE_POINTS, replace=False))
        lines = "".join(f"{voxel},{dose_gy[voxel]:.4f}\n" for voxel in voxels)
        kept.with_name(f"{kept.name}.dose.csv").write_text(f"voxel,dose_gy\n{lines}")


def make(work, out):
    for name, task, changes in kinds():
        default = load_study(task)
        study = changed(default, **changes | {"settings": default.settings | changes.get("settings", {})})
        patients = work / "patients" / SAME_PATIENTS.get(task, task)
        if not patients.exists():
            export(patients.name, patients)
        trained(study).save(path := out / task / f"{name}.rtfed")
        rtfed.predict(rtfed.load_model(path), patients, out=work / task / name)
        keep(work / task / name, path.with_suffix(""))
        print(path, flush=True)
    with tarfile.open(out / "patients.tar.xz", "w:xz") as archive:
        for folder in sorted((work / "patients").iterdir()):
            archive.add(folder, folder.name, filter=lambda entry: entry.replace(uname="", gname="", deep=False))


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit(__doc__)
    with TemporaryDirectory() as scratch:
        make(Path(scratch), Path(sys.argv[1]))
