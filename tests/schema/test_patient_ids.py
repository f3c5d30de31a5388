import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtfed.schema.patient_ids import canonical_id

PATIENTS = [
    ["7", "0007", "7.0", "7,00", " 7 ", "'0007", '="0007"', "\N{FULLWIDTH DIGIT SEVEN}", "\ufeff7", "0007.0"],
    ["HN7", "hn7", "HN-007", "Hn_07", "HN 7", "H.N.7", "HN\N{ZERO WIDTH SPACE}7"],
    ["9434765919", "943 476 5919", "9,434,765,919", "943-476-5919"],
    ["7000", "7.000", "7'000"],
    ["1-23", "01/23", "1_23"],
    ["12-3"],
    ["123"],
    ["70"],
    ["7.1"],
    ["HN70"],
    ["7HN"],
    ["0", "000"],
    ["Müller", "MU\N{COMBINING DIAERESIS}LLER"],
    ["***"],
    ["+++"],
]


@pytest.mark.parametrize("spellings", PATIENTS, ids=lambda spellings: spellings[0])
def test_the_spellings_of_an_id_are_one_patient(spellings):
    assert len(set(map(canonical_id, spellings))) == 1


def test_different_ids_are_different_patients():
    assert len({canonical_id(spellings[0]) for spellings in PATIENTS}) == len(PATIENTS)


@given(st.text("0017aB .,-_", min_size=1))
def test_the_canonical_form_is_a_spelling_of_the_same_id(patient_id):
    assert canonical_id(canonical_id(patient_id)) == canonical_id(patient_id)
