import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load, save

from rtfed import load_model
from rtfed.errors import InputError
from rtfed.schema.tensors import arrays_of, from_arrays, read_note
from rtfed.studies.model_file import model_from_bytes

STORED = Path(__file__).parents[1] / "formats" / "1" / "models"
MODEL = STORED / "outcome" / "logistic-exact.rtfed"


@pytest.fixture(scope="module")
def content():
    return load_model(MODEL).to_bytes()


def opens(content):
    try:
        model_from_bytes(content, "model.rtfed")
    except InputError:
        return False
    return True


def test_no_flipped_bit_anywhere_goes_unnoticed(content):
    assert opens(content)
    for place in range(len(content)):
        for bit in range(8):
            flipped = content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]
            assert not opens(flipped), (place, bit)


def test_a_damaged_file_does_not_pass_for_one_of_format_1(content):
    note = json.loads(read_note(content)) | {"format": 1, "simulated": False}
    assert not opens(save(load(content), {"rtfed": json.dumps(note)}))


@pytest.mark.parametrize("change", [lambda array: array.view(f"<i{array.itemsize}"), lambda array: array[None]])
def test_the_same_bytes_under_another_type_or_shape_are_refused(content, change):
    arrays = load(content)
    name = next(name for name, array in sorted(arrays.items()) if array.dtype.kind == "f" and array.size)
    assert not opens(save(arrays | {name: change(arrays[name])}, {"rtfed": read_note(content)}))


def test_every_stored_model_is_saved_anew_with_the_same_arrays_and_card():
    for file in STORED.glob("*/*.rtfed"):
        then = load_model(file)
        now = model_from_bytes(then.to_bytes(), "copy")
        changes = {"format": 2}
        if then.card.task in ("kbp", "dose"):  # The backbone joins their arrays.
            changes["weights_sha256"] = now.card.weights_sha256
        assert (then.card.format, now.card) == (1, then.card.model_copy(update=changes))
        np.testing.assert_equal(arrays_of(now.model), arrays_of(then.model))
        assert now.to_bytes() == then.to_bytes()


def test_a_model_with_a_changed_card_is_saved_and_opens(content, tmp_path):
    model = model_from_bytes(content, "model.rtfed")
    replace(model, card=model.card.model_copy(update={"arm": "mine"})).save(tmp_path / "mine.rtfed")
    assert load_model(tmp_path / "mine.rtfed").card.arm == "mine"


def test_a_model_of_format_1_may_be_saved_over_its_own_file(tmp_path):
    file = Path(shutil.copy(STORED / "kbp" / "voxel-exact.rtfed", tmp_path))
    load_model(file).save(file)
    assert "backbone.weights" in load(file.read_bytes())


@pytest.mark.parametrize(
    "name", ["backbone.more", "backbone.weights.more", "voxel.weights", "more.weights", "backbone"]
)
def test_an_array_that_the_model_has_no_place_for_is_refused(name):
    model = load_model(STORED / "dose" / "voxel-exact.rtfed").model
    with pytest.raises(ValueError, match=r"more|no dataclass"):
        from_arrays(type(model), arrays_of(model) | {name: np.zeros(1)})
