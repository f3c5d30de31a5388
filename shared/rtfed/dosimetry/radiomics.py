"""128 dosiomic features of the dose inside an organ, through the pyradiomics API."""

import warnings
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from rtfed.arrays import BoolArray, FloatArray
from rtfed.errors import InputError

INSTALL = 'Dosiomic features need the radiomics extra: pip install "rtfed[radiomics]".'
LEVELS_GY = (5, 20, 30)
BIN_GY = 1.0
Spacing = tuple[float, float, float]
_FAMILIES = {
    "shape": (
        "Elongation Flatness LeastAxisLength MajorAxisLength Maximum2DDiameterColumn Maximum2DDiameterRow"
        " Maximum2DDiameterSlice Maximum3DDiameter MeshVolume MinorAxisLength Sphericity SurfaceArea"
        " SurfaceVolumeRatio VoxelVolume"
    ),
    "firstorder": (
        "10Percentile 90Percentile Energy Entropy InterquartileRange Kurtosis Maximum Mean MeanAbsoluteDeviation Median"
        " Minimum Range RobustMeanAbsoluteDeviation RootMeanSquared Skewness TotalEnergy Uniformity Variance"
    ),
    "glcm": (
        "Autocorrelation ClusterProminence ClusterShade ClusterTendency Contrast Correlation DifferenceAverage"
        " DifferenceEntropy DifferenceVariance Id Idm Idmn Idn Imc1 Imc2 InverseVariance JointAverage JointEnergy"
        " JointEntropy MaximumProbability SumEntropy SumSquares"
    ),
    "glrlm": (
        "GrayLevelNonUniformity GrayLevelNonUniformityNormalized GrayLevelVariance HighGrayLevelRunEmphasis"
        " LongRunEmphasis LongRunHighGrayLevelEmphasis LongRunLowGrayLevelEmphasis LowGrayLevelRunEmphasis RunEntropy"
        " RunLengthNonUniformity RunLengthNonUniformityNormalized RunPercentage RunVariance ShortRunEmphasis"
        " ShortRunHighGrayLevelEmphasis ShortRunLowGrayLevelEmphasis"
    ),
    "glszm": (
        "GrayLevelNonUniformity GrayLevelNonUniformityNormalized GrayLevelVariance HighGrayLevelZoneEmphasis"
        " LargeAreaEmphasis LargeAreaHighGrayLevelEmphasis LargeAreaLowGrayLevelEmphasis LowGrayLevelZoneEmphasis"
        " SizeZoneNonUniformity SizeZoneNonUniformityNormalized SmallAreaEmphasis SmallAreaHighGrayLevelEmphasis"
        " SmallAreaLowGrayLevelEmphasis ZoneEntropy ZonePercentage ZoneVariance"
    ),
    "gldm": (
        "DependenceEntropy DependenceNonUniformity DependenceNonUniformityNormalized DependenceVariance"
        " GrayLevelNonUniformity GrayLevelVariance HighGrayLevelEmphasis LargeDependenceEmphasis"
        " LargeDependenceHighGrayLevelEmphasis LargeDependenceLowGrayLevelEmphasis LowGrayLevelEmphasis"
        " SmallDependenceEmphasis SmallDependenceHighGrayLevelEmphasis SmallDependenceLowGrayLevelEmphasis"
    ),
}
_GROUPS: dict[str, tuple[str, int | None]] = {
    **{f"shape above {level} Gy": ("shape", level) for level in LEVELS_GY},
    **{family: (family, None) for family in _FAMILIES if family != "shape"},
}
"""Each with its family of features, and the dose above which the organ counts."""
NAMES = tuple(f"{group}: {name}" for group, (family, _) in _GROUPS.items() for name in _FAMILIES[family].split())


def installed() -> bool:
    return find_spec("radiomics") is not None


def dosiomic_features(dose_gy: FloatArray, organ: FloatArray, spacing_mm: Spacing) -> FloatArray:
    """In the order of `NAMES`, from two volumes. What is undefined, such as the shape of an empty region, is zero."""
    if not installed():
        raise InputError(INSTALL)
    inside = organ > 0
    regions = [(family, inside & (dose_gy > level) if level else inside) for family, level in _GROUPS.values()]
    found = [_family(family, dose_gy, region, spacing_mm) for family, region in regions]
    values: FloatArray = np.array([value for named in found for value in named.values()])
    return np.nan_to_num(values, nan=0, posinf=0, neginf=0)


def textures(values: FloatArray, region: BoolArray, spacing_mm: Spacing, *, bin_width: float) -> dict[str, float]:
    """The run-length and size-zone features of any image, such as a PET, named as in `NAMES`."""
    if not installed():
        raise InputError(INSTALL.replace("Dosiomic", "Texture"))
    in_bins = values * BIN_GY / bin_width
    return _family("glrlm", in_bins, region, spacing_mm) | _family("glszm", in_bins, region, spacing_mm)


def _family(family: str, values: FloatArray, region: BoolArray, spacing_mm: Spacing) -> dict[str, float]:
    names = _FAMILIES[family].split()
    if region.sum() < 2:
        return {f"{family}: {name}": 0.0 for name in names}
    itk, radiomics = import_module("SimpleITK"), import_module("radiomics")
    image, mask = itk.GetImageFromArray(values.astype(np.float64)), itk.GetImageFromArray(region.astype(np.uint8))
    for volume in (image, mask):
        volume.SetSpacing(spacing_mm[::-1])
    radiomics.setVerbosity(60)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        calculator = radiomics.getFeatureClasses()[family](image, mask, binWidth=BIN_GY)
        for name in names:
            calculator.enableFeatureByName(name)
        found = calculator.execute()
    return {f"{family}: {name}": float(np.real(found[name])) for name in names}
