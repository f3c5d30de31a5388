"""A model does not depend on which backbone is shipped."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rtfed import load_model
from rtfed.federation.local import LocalFederation
from rtfed.phantoms.planned import make_phantom
from rtfed.schema import tensors
from rtfed.studies.model_file import ModelFile, model_from_bytes
from rtfed.studies.registry import changed, load_study, load_task, settings_of
from rtfed.voxel_dose import backbone

STORED = Path(__file__).parents[1] / "formats" / "1" / "models"
BRIEF = {"rounds": 2, "sampling": 1.0, "adam_rate": 1e-4}
KINDS = {
    "kbp": {"model": "net", "steps": 4, "net": BRIEF},
    "dose": {"model": "unet", "steps": 4, "net": BRIEF, "unet": BRIEF | {"width": 1, "slices": 8}},
}


@pytest.fixture
def ship(tmp_path, monkeypatch):
    """Installs a random backbone in place of the shipped one. Only the first stays beside it."""
    first, first_file = backbone.first(), backbone.FOLDER / f"{backbone.FIRST}.safetensors"

    def install(seed):
        folder, name = tmp_path / str(seed), f"{seed:012x}"
        folder.mkdir()
        shutil.copy(first_file, folder)
        weights = np.random.default_rng(seed).normal(0, 0.1, backbone.NET.size).astype(np.float32)
        backbone.NET.unpack(weights).readout.fill(0)
        other = replace(first, weights=weights, standardiser=first.standardiser * np.float32(1 + seed / 10))
        (folder / f"{name}.safetensors").write_bytes(tensors.to_bytes(other, ""))
        monkeypatch.setattr(backbone, "FOLDER", folder)
        monkeypatch.setattr(backbone, "SHIPPED", name)
        backbone.installed.cache_clear()

    yield install
    backbone.installed.cache_clear()


def site(task, settings, start=None):
    """A patient, and a site that has read them with the backbone that is shipped now."""
    patient = make_phantom(settings.organs, settings.prescriptions_gy, 0, 0)
    features = task.features(patient, settings, labelled=True)
    return patient, features, LocalFederation({"here": {"training": [features], "held-out": [features]}}, 0, start)


def predicted_gy(file, patient, features):
    prediction = file.task.prediction(file.model, patient, features, file.settings)
    return np.array([dvh.dose_gy for dvh in prediction.structures.values()])


@pytest.mark.parametrize("name", KINDS)
def test_a_model_predicts_scores_and_trains_on_as_before_when_its_backbone_is_no_longer_shipped(name, ship):
    task, settings = load_task(name), settings_of(changed(load_study(name), privacy="none", settings=KINDS[name]))
    card = load_model(STORED / name / "voxel-exact.rtfed").card.model_copy(update={"settings": settings.model_dump()})

    def results(content):
        file = model_from_bytes(content, "model.rtfed")
        patient, features, local = site(task, settings, file.model)
        scores = task.score(file.model, local, settings)
        models = task.fit(local, settings), task.adapt(file.model, local, settings)
        arrays = [array for model in models for array in tensors.arrays_of(model).values()]
        return [predicted_gy(file, patient, features), [score.value for score in scores.values()], *arrays]

    ship(1)
    model = task.fit(site(task, settings)[2], settings)
    np.testing.assert_array_equal(model.backbone.weights, backbone.shipped().weights)
    content = ModelFile(card, model).to_bytes()
    before = results(content)
    ship(2)
    for now, then in zip(results(content), before, strict=True):
        np.testing.assert_allclose(now, then, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", KINDS)
def test_a_model_of_format_1_predicts_as_before_when_another_backbone_is_shipped(name, ship):
    def doses_gy():
        file = load_model(STORED / name / "voxel-exact.rtfed")
        return predicted_gy(file, *site(file.task, file.settings)[:2])

    before = doses_gy()
    ship(1)
    np.testing.assert_allclose(doses_gy(), before, atol=0.01)
