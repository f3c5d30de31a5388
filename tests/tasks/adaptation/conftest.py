import csv
from contextlib import suppress

import pytest

from rtfed.federation.local import LocalFederation
from rtfed.phantoms.courses import hospital_records, known_records
from rtfed.schema.patient import Unusable
from rtfed.studies.registry import changed, load_study, settings_of
from rtfed.tasks.adaptation.task import TASK


class Lungs:
    """Simulated patients, and a model of them that the tests share."""

    def __init__(self):
        self.settings = self.settings_with()
        self.patients = self.simulate()
        self.training = self.courses(self.patients)
        self.known = self.courses([record.load() for record in known_records("lq-lkb", count=500, seed=50)])
        self.model = TASK.fit(LocalFederation.of(self.training), self.settings)

    @staticmethod
    def settings_with(privacy="none", **settings):
        quick = {"steps": 24, "scaling_steps": 6, "dqn_steps": 1000}
        return settings_of(changed(load_study("adaptation"), privacy=privacy, settings=quick | settings))

    @staticmethod
    def simulate(count=600, irrelevant=()):
        hospitals = hospital_records("lq-lkb", count=count, seed=50, irrelevant=irrelevant)
        return [record.load() for records in hospitals.values() for record in records]

    def courses(self, patients, settings=None):
        found = []
        for patient in patients:
            with suppress(Unusable):
                found.append(TASK.features(patient, settings or self.settings, labelled=True))
        return found

    @staticmethod
    def write(path, patients):
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, ["patient_id", *patients[0].rows[0]])
            writer.writeheader()
            writer.writerows({"patient_id": patient.id, **row} for patient in patients for row in patient.rows)
        return path


@pytest.fixture(scope="session")
def lungs():
    return Lungs()
