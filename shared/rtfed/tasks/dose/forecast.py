"""What a dose study can expect."""

from rtfed.federation.forecast import Design, Expected
from rtfed.tasks.dose.methods import scoring, voxel
from rtfed.tasks.dose.settings import Settings
from rtfed.voxel_dose.forecast import expected, patients_and_noise


def expect(design: Design, settings: Settings) -> Expected:
    worth = voxel.worth(*patients_and_noise(design, "gradient", settings.steps), settings)
    return expected(design, voxel.CURVE, worth, scoring.PAIRED, settings.reference_gy)
