import tarfile
from pathlib import Path

import pytest

MODELS = Path(__file__).parents[1] / "formats" / "1" / "models"


@pytest.fixture(scope="session")
def patients(tmp_path_factory):
    """Generated patients, in a folder for each task."""
    folder = tmp_path_factory.mktemp("patients")
    with tarfile.open(MODELS / "patients.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def predict(rtfed, patients):
    def run(model, out):
        task = model.partition("/")[0]
        return rtfed("predict", MODELS / f"{model}.rtfed", patients / task.replace("dose", "kbp"), "--out", out)

    return run


@pytest.fixture
def simulate(rtfed, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(rtfed("study", "new", "outcome").out)
    return lambda out, *options: rtfed("simulate", study, "--sites", 2, "--arms", "pooled", "--out", out, *options)


@pytest.fixture
def contents():
    """Of every file under a folder."""
    return lambda folder: {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
