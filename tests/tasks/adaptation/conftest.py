import csv
from contextlib import suppress

import pytest

from rtfed.federation.local import LocalFederation
from rtfed.schema.patient import Unusable
from rtfed.studies.registry import changed, load_study, settings_of
from rtfed.tasks.adaptation import demo
from rtfed.tasks.adaptation.task import TASK


class Lungs:
    """Simulated patients, and a model of them that the tests share."""

    def __init__(self):
        self.settings = self.settings_with()
        self.patients = self.simulate()
        self.training = self.courses(self.patients)
        self.known = self.courses([record.load() for record in demo.sites(self.settings, 50, scored=500).scored])
        self.model = TASK.fit(LocalFederation.of(self.training), self.settings)

    @staticmethod
    def settings_with(privacy="none", **settings):
        quick = {"steps": 24, "scaling_steps": 6, "dqn_steps": 1000}
        return settings_of(changed(load_study("adaptation"), privacy=privacy, settings=quick | settings))

    def simulate(self, settings=None):
        hospitals = demo.sites(settings or self.settings, 50, scored=0).training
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
