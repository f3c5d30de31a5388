import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from rtfed.cli import main

settings.register_profile("rtfed", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("rtfed")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keeps every test out of the user's own home and cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RTFED_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("RTFED_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if "RTFED_TEST_DATA" not in os.environ:
        pytest.skip("needs the public data sets; set RTFED_TEST_DATA (see docs/development.md)")
    return Path(os.environ["RTFED_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def dicom_data(real_data, tmp_path_factory):
    """`dicom_data("nelms")` is the folder of that public data set."""
    root = tmp_path_factory.mktemp("dicom")

    def unpacked(name):
        if not (root / name).exists():
            with tarfile.open(real_data / "dicom" / f"{name}.tar.xz") as archive:
                archive.extractall(root, filter="data")
        return root / name

    return unpacked


@pytest.fixture(scope="session")
def openkbp(real_data, tmp_path_factory):
    """A folder with the first 24 patients of `train-pats` and of `validation-pats`."""
    root = tmp_path_factory.mktemp("openkbp")
    subprocess.run([sys.executable, real_data / "openkbp" / "unpack.py", root, "--first", "24"], check=True)
    return root


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def rtfed(capsys):
    """Runs the `rtfed` command in this process. A traceback fails the test."""

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        return Finished(exit_.value.code, *capsys.readouterr())

    return run
