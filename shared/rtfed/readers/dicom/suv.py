"""From what a PET scanner stores to the standardised uptake value by body weight."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from math import exp, log

import numpy as np
from pydicom.dataset import Dataset
from pydicom.valuerep import DA, DT, TM

from rtfed.arrays import FloatArray
from rtfed.readers.dicom import files
from rtfed.schema.patient import Unusable

_PHILIPS_SUV_FACTOR, _PHILIPS_ACTIVITY_FACTOR, _GE_SCAN_TIME = 0x7053_1000, 0x7053_1009, 0x0009_100D
MAX_HALF_LIVES = 10
COARSEST_CONVERTED_SUV = 0.01
"""Another kind of SUV is converted only if it was stored finely enough to give two decimals."""


class _Unknown(Exception):
    """Why there is no SUV."""


def body_weight_factors(slices: Sequence[Dataset], path: str) -> FloatArray:
    """For each slice of a series, what turns its rescaled values into SUV."""
    try:
        starts = [start for image in slices if (start := _moment(image, "Acquisition"))]
        return np.array([_factor(image, min(starts, default=None)) for image in slices], np.float32)
    except _Unknown as reason:
        raise Unusable(f"the PET series of {path} cannot be converted to SUV: {reason}.") from None


def _factor(image: Dataset, first_start: datetime | None) -> float:
    units = files.text(image, "Units")
    if "CorrectedImage" in image and "ATTN" not in files.text(image, "CorrectedImage"):
        raise _Unknown("it is not corrected for attenuation")
    if units in ("GML", "CM2ML"):
        kind = files.text(image, "SUVType") or ("BW" if units == "GML" else "BSA")
        if kind == "BW":
            return 1.0
        factor = 1000 * _weight_kg(image) / _body_size(image, kind)
        if (step := factor * (files.number(image, "RescaleSlope") or 1)) > COARSEST_CONVERTED_SUV:
            raise _Unknown(f"its SUV by {kind} ({units}) is rounded to steps of {step:.2g}; export it in Bq/ml")
        return factor
    if units == "BQML":
        return 1000 * _weight_kg(image) / _activity_bq(image, first_start)
    if units == "CNTS" and "philips" in files.text(image, "Manufacturer").lower():
        if to_bq_per_ml := float(_private(image, _PHILIPS_ACTIVITY_FACTOR) or 0):
            return to_bq_per_ml * 1000 * _weight_kg(image) / _activity_bq(image, first_start)
        if (to_suv := float(_private(image, _PHILIPS_SUV_FACTOR) or 0)) and files.text(image, "SUVType") in ("", "BW"):
            return to_suv
    raise _Unknown(f"its units are {units or 'not stated'}, and it gives no factor for them")


def _private(image: Dataset, tag: int) -> str:
    value = image[tag].value if tag in image else None
    return (value.decode("ascii") if isinstance(value, bytes) else str(value or "")).strip(" \0")


def _within(dataset: Dataset, keyword: str, low: float, high: float) -> float:
    value = files.number(dataset, keyword)
    if value is None or not low <= value <= high:
        raise _Unknown(f"{keyword} is {'missing' if value is None else value}; expected {low:g} to {high:g}")
    return value


def _weight_kg(image: Dataset) -> float:
    return _within(image, "PatientWeight", 1, 500)


def _body_size(image: Dataset, kind: str) -> float:
    """What the stored SUV has in the place of body weight: grams, or cm² of skin. Without a sex, the mean of both."""
    kg, cm = _weight_kg(image), 100 * _within(image, "PatientSize", 0.3, 2.6)
    if kind == "BSA":
        return float(71.84 * kg**0.425 * cm**0.725)  # Du Bois
    bmi = kg / (cm / 100) ** 2
    by_sex_kg = {
        "LBM": (1.10 * kg - 120 * (kg / cm) ** 2, 1.07 * kg - 148 * (kg / cm) ** 2),
        "LBMJAMES128": (1.10 * kg - 128 * (kg / cm) ** 2, 1.07 * kg - 148 * (kg / cm) ** 2),
        "LBMJANMA": (9270 * kg / (6680 + 216 * bmi), 9270 * kg / (8780 + 244 * bmi)),
        "IBW": (48.0 + 1.06 * (cm - 152), 45.5 + 0.91 * (cm - 152)),
    }
    if kind not in by_sex_kg or min(by_sex_kg[kind]) <= 0:
        raise _Unknown(f"its SUV type is {kind}")
    male, female = by_sex_kg[kind]
    return 1000 * {"M": male, "F": female}.get(files.text(image, "PatientSex"), (male + female) / 2)


def _activity_bq(image: Dataset, first_start: datetime | None) -> float:
    """What is left of the injection at the moment to which the slice's values refer."""
    tracers = files.items(image, "RadiopharmaceuticalInformationSequence")
    if not tracers:
        raise _Unknown("it does not say what was injected")
    injected = _within(tracers[0], "RadionuclideTotalDose", 1, 1e11)
    injected *= 1e6 if injected < 1e4 else 1  # Some scanners write MBq, and no scan is made with 10 kBq.
    correction = files.text(image, "DecayCorrection")
    if correction == "ADMIN":
        return injected
    half_life_s = _within(tracers[0], "RadionuclideHalfLife", 1, 1e9)
    decay_per_s = log(2) / half_life_s
    if correction == "START":
        moment = _scan_start(image, first_start, decay_per_s)
    elif correction == "NONE":
        moment = _mean_count_time(image, decay_per_s)
    else:
        raise _Unknown(f"its decay correction is {correction or 'not stated'}")
    elapsed_s = _since_injection_s(tracers[0], moment, half_life_s)
    if not -600 <= elapsed_s <= MAX_HALF_LIVES * half_life_s:
        raise _Unknown(f"its times put the scan {elapsed_s / 3600:.1f} hours after the injection")
    return injected * exp(-decay_per_s * elapsed_s)


def _moment(image: Dataset, prefix: str) -> datetime | None:
    day = DA(files.text(image, f"{prefix}Date") or files.text(image, "SeriesDate"))
    time = TM(files.text(image, f"{prefix}Time"))
    return None if day is None or time is None else datetime.combine(day, time)


def _scan_start(image: Dataset, first_start: datetime | None, decay_per_s: float) -> datetime:
    """The series' time, unless later processing has overwritten it: then it lies after the first acquisition."""
    if files.text(image, "Manufacturer").upper().startswith("GE") and (stated := _private(image, _GE_SCAN_TIME)):
        return _local(stated)
    series = _moment(image, "Series")
    if series and (first_start is None or series <= first_start + timedelta(seconds=1)):
        return series
    since_start = timedelta(milliseconds=_within(image, "FrameReferenceTime", 0, 1e9))
    if files.text(image, "Manufacturer").upper().startswith("GE") and (start := _moment(image, "Acquisition")):
        return start - since_start  # GE counts to the start of a frame, the others to its mean count.
    return _mean_count_time(image, decay_per_s) - since_start


def _mean_count_time(image: Dataset, decay_per_s: float) -> datetime:
    """When, during a slice's frame, the decaying activity had its mean value."""
    start = _moment(image, "Acquisition")
    if start is None:
        raise _Unknown("it has no acquisition time")
    decayed = decay_per_s * _within(image, "ActualFrameDuration", 1, 1e9) / 1000
    return start + timedelta(seconds=log(decayed / (1 - exp(-decayed))) / decay_per_s)


def _since_injection_s(tracer: Dataset, moment: datetime, half_life_s: float) -> float:
    """Anonymisers shift some dates and not others, so for a tracer that is gone within a day only the clock counts."""
    stated, clock = (files.text(tracer, f"RadiopharmaceuticalStart{part}") for part in ("DateTime", "Time"))
    lasts_days = MAX_HALF_LIVES * half_life_s > 86_400
    if len(stated) >= 12:
        elapsed_s = (moment - _local(stated)).total_seconds()
    elif clock and not lasts_days:
        elapsed_s = (moment - datetime.combine(moment.date(), TM(clock))).total_seconds()
    else:
        raise _Unknown("it does not say when the tracer was injected")
    return elapsed_s if lasts_days else (elapsed_s + 600) % 86_400 - 600


def _local(stated: str) -> datetime:
    moment = DT(stated)
    return datetime.combine(moment.date(), moment.time())
