from dataclasses import replace

import pytest

from rtfed.federation.local import LocalFederation
from rtfed.phantoms.planned import make_phantom
from rtfed.schema.patient import Unusable, VoxelRegion
from rtfed.studies.registry import load_task
from rtfed.tasks.kbp.methods import familiarity

TASK = load_task("kbp")
SETTINGS = TASK.defaults(private=False).model_copy(update={"organs": ("Parotid_L", "Larynx")})


def features(patient):
    return TASK.features(patient, SETTINGS, labelled=True)


def test_only_anatomy_unlike_the_training_patients_gets_a_warning():
    patients = [make_phantom(["Parotid_L"], [70, 56], 0, number) for number in range(12)]
    ranges = familiarity.fit(LocalFederation.of([features(patient) for patient in patients]), SETTINGS)
    assert familiarity.warnings(ranges, features(patients[0]), 0) == []
    parotid, *targets = patients[0].imaging.structures
    remnant = replace(parotid, region=VoxelRegion(parotid.region.indices[::20]))
    operated = replace(patients[0], imaging=replace(patients[0].imaging, structures=(remnant, *targets)))
    assert "volume is smaller" in familiarity.warnings(ranges, features(operated), 0)[0]
    with_larynx = features(make_phantom(SETTINGS.organs, [70], 0, 0))
    assert "fewer than 5 patients" in familiarity.warnings(ranges, with_larynx, 1)[0]


def test_a_prescription_far_from_the_studys_is_refused():
    with pytest.raises(Unusable, match="30 Gy"):
        features(make_phantom(SETTINGS.organs, [30], 0, 0))
