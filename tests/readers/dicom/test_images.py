import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from rtfed.dosimetry.grid import Grid
from rtfed.schema.patient import Unusable


def pet(export, tracer=None, **values):
    """2 kBq/ml in a patient of 50 kg, one half-life after 200 MBq: an SUV of 1."""
    given = {"RadionuclideTotalDose": 2e8, "RadionuclideHalfLife": 3600, "RadiopharmaceuticalStartTime": "090000"}
    defaults = {
        "Units": "BQML",
        "DecayCorrection": "START",
        "CorrectedImage": ["ATTN", "DECY"],
        "PatientWeight": 50,
        "SeriesDate": "20240229",
        "SeriesTime": "100000",
        "RescaleSlope": 0,
        "RescaleIntercept": 2000,
        "RadiopharmaceuticalInformationSequence": [export.item(**given | (tracer or {}))],
    }
    export.structures(), export.series("PT", **defaults | values)
    return export.load().imaging.load_pet()


def test_a_ct_is_sorted_by_position_and_given_in_hu(export):
    export.structures(), export.series()
    export.series(zs=[50], series="1.9", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    imaging = export.load().imaging
    ct = imaging.load_ct()
    assert ct.grid == Grid((3, 4, 6), (3, 2, 3), (-3, 0, 0))
    assert ct.values[:, 0, 0].tolist() == [-3, 0, 3]
    assert imaging.load_pet is None


ENCODERS = {
    uid.JPEGLosslessSV1: lambda bits: imagecodecs.jpeg8_encode(bits, lossless=True, predictor=1, bitspersample=12),
    uid.JPEGLossless: lambda bits: imagecodecs.jpeg8_encode(bits, lossless=True, predictor=6, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda bits: imagecodecs.jpeg2k_encode(bits, codecformat="j2k", reversible=True),
}


def compressed_ct(export, syntax, spoil=bytes):
    """Signed values of 12 bits, which JPEG stores as if they had no sign."""
    hu = np.random.default_rng(0).integers(-1000, 2000, (16, 24))
    header = {"Rows": 16, "Columns": 24, "BitsStored": 12, "HighBit": 11, "PixelRepresentation": 1}
    export.structures()
    for path in export.series(RescaleIntercept=0, **header):
        dataset = pydicom.dcmread(path)
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.add_new("PixelData", "OB", encapsulate([spoil(ENCODERS[syntax]((hu & 0xFFF).astype("u2")))]))
        dataset.save_as(path)
    return hu


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_a_compressed_ct_has_its_values_and_a_damaged_one_is_named(export, syntax):
    hu = compressed_ct(export, syntax)
    assert (export.load().imaging.load_ct().values == hu).all()
    for spoil in (lambda frame: frame[:300], lambda frame: frame.replace(b"\0\x18", b"\xff\x18")):
        compressed_ct(export, syntax, spoil)
        with pytest.raises(Unusable, match=r"is damaged: its pixels \(JPEG"):
            export.load().imaging.load_ct()


def test_a_damaged_ct_matters_only_to_those_who_ask_for_it(export):
    export.whole()
    path = export.series()[1]
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(Unusable, match="-3 is damaged: it is cut short"):
        export.load().imaging.load_ct()
    assert export.dvh().volume_cc == pytest.approx(7.2)


def test_a_ct_with_a_missing_slice_is_refused(export):
    export.structures(), export.series(zs=(0, 3, 6, 12, 15))
    with pytest.raises(Unusable, match="slices are missing"):
        export.load().imaging.load_ct()


def test_of_two_cts_only_the_one_that_was_drawn_on_is_used(export):
    export.structures(), export.series(), export.series(zs=(10, 11), series="1.9")
    with pytest.raises(Unusable, match="2 CT series"):
        export.load().imaging.load_ct()
    study = export.item(RTReferencedSeriesSequence=[export.item(SeriesInstanceUID="1.9")])
    export.structures(ReferencedFrameOfReferenceSequence=[export.item(RTReferencedStudySequence=[study])])
    assert export.load().imaging.load_ct().values.min() == 10


@pytest.mark.parametrize("tracer", [{}, {"RadiopharmaceuticalStartDateTime": "20240301090000+0100"}])
def test_suv_is_concentration_over_decayed_dose_per_weight_even_if_a_date_was_shifted(export, tracer):
    assert pet(export, tracer).values == pytest.approx(1)


def test_suv_by_surface_area_is_converted_by_the_du_bois_formula(export):
    stored = {"Units": "CM2ML", "RescaleSlope": 1e-9, "RescaleIntercept": 1, "PatientWeight": 70, "PatientSize": 1.75}
    assert np.median(pet(export, **stored).values) == pytest.approx(70_000 / 18_480, rel=0.001)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"PatientWeight": None}, "PatientWeight is missing"),
        ({"PatientWeight": 50_000}, "PatientWeight is 50000"),
        ({"Units": "PROPCPS"}, "units are PROPCPS"),
        ({"CorrectedImage": ["DECY"]}, "attenuation"),
        ({"SeriesTime": "080000"}, "23.0 hours after the injection"),
        ({"tracer": {"RadiopharmaceuticalStartTime": None}}, "when the tracer was injected"),
    ],
)
def test_a_pet_that_lacks_what_suv_needs_is_refused_with_the_cause(export, fault, message):
    with pytest.raises(Unusable, match=message):
        pet(export, **fault)
