"""Sites with generated patients and studies, for `console_site.py`. They have no coordinator."""

import secrets
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from rtfed.dosimetry.grid import Volume
from rtfed.federation.local import LocalFederation
from rtfed.phantoms.dicom import write_dicom
from rtfed.phantoms.planned import make_phantom
from rtfed.phantoms.shapes import centred_grid
from rtfed.schema.patient import Imaging, Patient, Structure, VoxelRegion
from rtfed.schema.study import Study
from rtfed.studies.extraction import extract
from rtfed.studies.registry import load_study, load_task, settings_of
from rtfed.tasks.outcome.demo import demo
from rtfed.wire.invitation import Coordinator, Invitation, certificates_in
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Member, Terms
from rtfed_client.home import Route, SiteHome
from rtfed_client.offers import Offered
from rtfed_server.certificates import new_authority
from rtfed_server.results import Made, model_file

PEERS = tuple(
    Member(name=name, signing=keys.public_signing, exchange=keys.public_exchange)
    for name, keys in (("site-b", Keys(b"b" * 32)), ("site-c", Keys(b"c" * 32)))
)


def joined(folder: Path) -> SiteHome:
    home, authority = SiteHome(folder), certificates_in(new_authority("127.0.0.1"), "")
    coordinator = Coordinator(host="127.0.0.1", port=1, key="c" * 64, authorities=authority)
    home.begin_joining(Invitation(site="site-a", coordinator=coordinator, secret="1" * 64, expires=datetime.now(UTC)))
    home.finish_joining()
    home.save_route(Route(proxy=""))
    return home


def offer(home: SiteHome, study: Study) -> Offered:
    return Offered.enter(home, Terms(study=study, roster=(home.membership.member, *PEERS), nonce=secrets.token_hex(32)))


def finish(offered: Offered) -> None:
    """With a model that is fitted to other generated patients."""
    study = offered.terms.study
    task, settings = load_task(study.task), settings_of(study)
    patients = [case.features for case in extract(task, settings, task.demo(settings, 1)[:300]).cases]
    made = Made(task.fit(LocalFederation.of(patients), settings), {})
    offered.model_file.write_bytes(model_file(study, ["site-a"], made, None).to_bytes())
    offered.end("finished")


def write_table(file: Path, patients: int, *, own_words: bool = False) -> Path:
    """For the default `outcome` study. With `own_words`, a header and its codes are the clinic's own."""
    lines = [f"patient_id,age,{'Tabak' if own_words else 'smoker'},dental_extraction,Mandible:D30%,osteoradionecrosis"]
    for number, record in enumerate(demo(settings_of(load_study("outcome")), 0, patients), 1):
        age, smoker, *others = record.load().clinical.values()
        said = ("Nie", "Raucher")[int(smoker)] if own_words else int(smoker)
        lines.append(",".join([f"SIM-{number:04d}", f"{age:.0f}", str(said), *(f"{value:.3g}" for value in others)]))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return file


def write_necks(folder: Path, patients: int) -> Path:
    """For the default `kbp` study. Every third has a target and an organ whose names the rules cannot settle."""
    settings = settings_of(load_study("kbp"))
    for number in range(patients):
        patient = make_phantom(settings.organs, settings.prescriptions_gy, 0, number)
        structures: Sequence[Structure] = patient.imaging.structures
        if number % 3 == 1:
            left = next(structure for structure in structures if structure.name == "Parotid_L")
            structures = [replace(one, name="Larynx AJ") if one.name == "Larynx" else one for one in structures]
            structures.append(replace(left, name="L parotid old"))
        imaging = replace(patient.imaging, structures=tuple(structures))
        write_dicom(Patient(f"SIM-{number + 1:04d}", imaging), folder / f"SIM-{number + 1:04d}")
    return folder


def write_small_plans(folder: Path, patients: int) -> Path:
    """DICOM on a grid of a few voxels, so that thousands are checked in minutes. They have 400 structure names."""
    grid, rng = centred_grid((24, 36, 36), (3, 3, 3)), np.random.default_rng(0)
    voxels = np.arange(np.prod(grid.shape)).reshape(grid.shape)
    body, target, organ, other = (
        VoxelRegion(voxels[box].ravel()) for box in (np.s_[:], np.s_[2:6, 4:8, 4:8], np.s_[2:6, :3, :3], np.s_[2:6, 9:])
    )
    for number in range(1, patients + 1):
        name = f"Region {''.join(chr(97 + digit) for digit in divmod(number % 400, 20))}"
        structures = (
            Structure("PTV70", None, target, 70),
            Structure("Larynx", None, organ),
            Structure(name, None, other),
        )
        dose = Volume(grid, rng.normal(70, 1, grid.shape).astype(np.float32))
        write_dicom(
            Patient(f"SIM-{number:04d}", Imaging(grid, structures, body, dose, 35)), folder / f"SIM-{number:04d}"
        )
    return folder


@contextmanager
def console(home: Path) -> Iterator[str]:
    """A real process. It gives the address."""
    command = [sys.executable, "-m", "rtfed", "client", "console", "--home", str(home)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(word for line in process.stdout for word in line.split() if word.startswith("http"))
        finally:
            process.terminate()
