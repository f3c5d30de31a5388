import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtfed.anatomy.names import STANDARD_NAMES, standard_name, suggestions

SPELLINGS = {
    "Parotid_L": "L Parotid|parotid lt|Parotis li|LeftParotid|Parotide G|Gl. parotis links|LTparotid|PAROTIDL",
    "Parotid_R": "RightParotid|Parotis re.|parotide droite|Glande parotide Dte|R_Parotid_Gland|rt partoid",
    "SpinalCord": "Rückenmark|Rueckenmark|RUCKENMARK|Myelon|Moelle épinière|spinal_cord|Cord_OAR",
    "Brainstem": "Hirnstamm|Tronc cérébral|BRAIN STEM",
    "Bone_Mandible": "Mandible|Unterkiefer|mandibule|Mandible_Bone",
    "Esophagus": "Ösophagus|Œsophage|Speiseröhre|oesophagus",
    "Lungs": "Lung total|Lunge bds|both lungs|Poumons|Lungs_Total|whole lung",
    "Lung_L": "Lt Lung|linke Lunge|Poumon_G",
    "OpticNrv_R": "N. opticus re|Nerf optique D|OptNrv_R|Sehnerv rechts",
    "Femur_Head_L": "Hüftkopf li|Tête fémorale G|FemoralHead_L|head of femur left",
    "Glnd_Submand_L": "Sous-maxillaire G|Submandibularis li|L SubmanG",
    "Bladder_Wall": "Blasenwand|bladder wall|paroi vésicale",
}


@pytest.mark.parametrize(("organ", "name"), [(o, name) for o, names in SPELLINGS.items() for name in names.split("|")])
def test_english_german_and_french_spellings_give_the_tg263_name(organ, name):
    assert standard_name(name) == organ


@pytest.mark.parametrize(
    "name",
    [
        "Parotid",
        "Parotid G",
        "Parotid L R",
        "cochlear",
        "orbital",
        "right mandible",
        "Cord+",
        "Cord5",
        "Brainstem_03",
        "Parotid_L-",
        "_Parotid_L",
        "zRectum",
        "Bladder W",
        "Bladder-CTV",
        "Lungs-GTV",
        "~Parotid_L",
        "Prostate+SV",
        "Carotid",
        "Stoma",
        "Lung_LL",
        "Opt chiasm",
        "L hip prosthesis",
        "Lunge ohne PTV",
        "Blase ½",
        "",
        "肺",
    ],
)
def test_a_doubtful_name_matches_nothing(name):
    assert standard_name(name) is None


def test_no_margin_helper_or_target_of_any_organ_is_taken_for_it():
    forms = (
        "{}_PRV|PRV {}|{}prv|{}+3mm|{} 5mm|{}_05|{}_opt|OPT {}|{} ring|{}-PTV|{} minus PTV|CTV {}|z{}|{}_eval|{} Hilfe"
    )
    for organ in STANDARD_NAMES:
        assert standard_name(organ.upper()) == standard_name(organ.replace("_", " ")) == organ
        assert [name for form in forms.split("|") if standard_name(name := form.format(organ))] == []


@given(st.sampled_from(sorted(name for name in STANDARD_NAMES if name.endswith("_L"))), st.data())
def test_a_slip_in_the_organ_never_changes_the_side(organ, data):
    stem = organ.removesuffix("_L")
    at = data.draw(st.integers(0, len(stem) - 1))
    typed = f"left {stem[:at]}{data.draw(st.sampled_from(['', 'r', 'd', 'e']))}{stem[at + 1 :]}"
    assert all(not name.endswith("_R") for name in (standard_name(typed) or "", *suggestions(typed)))


def test_suggestions_offer_the_organ_on_the_stated_side_and_nothing_for_a_margin():
    assert suggestions("L parotid AJ")[0] == "Parotid_L"
    assert suggestions("Parotid")[:2] == ["Parotid_L", "Parotid_R"]
    assert suggestions("r cocleaa")[0] == "Cochlea_R"
    assert suggestions("Cord PRV") == []


@given(st.text(max_size=120))
def test_any_text_is_answered(name):
    assert standard_name(name) in {None, *STANDARD_NAMES}
    assert set(suggestions(name)) <= STANDARD_NAMES


def _rows(dicom_data, file):
    with (dicom_data("structure-names") / file).open(encoding="utf-8-sig", errors="replace") as text:
        return list(csv.DictReader(text))


def test_every_name_is_in_tg263_and_no_tg263_name_is_taken_for_another(dicom_data):
    rows = _rows(dicom_data, "TG263_Nomenclature_Worksheet_20170815.csv")
    assert {row["TG263-Primary Name"].strip() for row in rows} >= STANDARD_NAMES
    for row in rows:
        for column in ("TG263-Primary Name", "TG-263-Reverse Order Name", "Description"):
            assert standard_name(row[column]) in (None, row["TG263-Primary Name"].strip())


VOXTOX = {
    **dict(bladder="Bladder", brainstem="Brainstem", cochlea="Cochlea", eye="Eye", globe="Eye", lens="Lens"),  # noqa: C408
    "femoral_head": "Femur_Head|Femur",
    "mandible": "Bone_Mandible",
    "optic_chiasm": "OpticChiasm",
    "optic_nerve": "OpticNrv",
    "parotid": "Parotid",
    "pituitary_gland": "Pituitary",
    "prostate": "Prostate",
    "prostate_bed": "ProstateBed",
    "rectum": "Rectum",
    "seminal_vesicles": "SeminalVes",
    "sigmoid_colon": "Colon_Sigmoid",
    "smg": "Glnd_Submand",
    "spc": "Musc_Constrict",
    "spinal_cord": "SpinalCord|SpinalCanal",
}
MISLABELLED = {"left femur": "femoral_head_left", "Lt Femur": "femoral_head_left"}


def test_nine_in_ten_plain_clinical_names_match_and_none_wrongly(dicom_data):
    plain = matched = derived = 0
    for row in _rows(dicom_data, "voxtox_labelled.csv"):
        name, found = row["name"], standard_name(row["name"])
        organ, side = re.fullmatch(r"(.*?)(?:_(l)eft|_right)?", label := MISLABELLED.get(name, row["label"])).groups()
        side = "_L" if side else "_R" if label != organ else ""
        if organ not in VOXTOX or re.search(r"(?i)prv|opt(?!i)|[cp]tv|\bps\b|_ps|_sp|THR", name):
            derived += 1
            assert found is None, name
        else:
            plain += 1
            matched += found is not None
            assert found in (None, *(stem + side for stem in VOXTOX[organ].split("|"))), name
    print(f"{matched} of {plain} plain names matched; none of {derived} others")
    assert matched >= 0.9 * plain
