import csv
import json

import numpy as np
import pytest

from rtfed.dosimetry import radiomics

pytestmark = pytest.mark.skipif(not radiomics.installed(), reason=radiomics.INSTALL)

IBSI_TAGS = {
    ("shape above 5 Gy", "morph_{}"): "MeshVolume volume VoxelVolume vol_approx SurfaceArea area_mesh"
    " SurfaceVolumeRatio av Sphericity sphericity Maximum3DDiameter diam"
    " Elongation pca_elongation Flatness pca_flatness",
    ("firstorder", "stat_{}"): "Mean mean Variance var Skewness skew Median median Minimum min 10Percentile p10"
    " 90Percentile p90 Maximum max InterquartileRange iqr Range range MeanAbsoluteDeviation mad"
    " RobustMeanAbsoluteDeviation rmad Energy energy RootMeanSquared rms",
    ("firstorder", "ih_{}"): "Entropy entropy Uniformity uniformity",
    ("glcm", "cm_{}_3D_avg"): "MaximumProbability joint_max JointAverage joint_avg SumSquares joint_var"
    " JointEntropy joint_entr DifferenceAverage diff_avg DifferenceVariance diff_var DifferenceEntropy diff_entr"
    " SumEntropy sum_entr JointEnergy energy Contrast contrast Id inv_diff Idn inv_diff_norm Idm inv_diff_mom"
    " Idmn inv_diff_mom_norm InverseVariance inv_var Correlation corr Autocorrelation auto_corr"
    " ClusterTendency clust_tend ClusterShade clust_shade ClusterProminence clust_prom Imc1 info_corr1 Imc2 info_corr2",
    ("glrlm", "rlm_{}_3D_avg"): "ShortRunEmphasis sre LongRunEmphasis lre LowGrayLevelRunEmphasis lgre"
    " HighGrayLevelRunEmphasis hgre ShortRunLowGrayLevelEmphasis srlge ShortRunHighGrayLevelEmphasis srhge"
    " LongRunLowGrayLevelEmphasis lrlge LongRunHighGrayLevelEmphasis lrhge GrayLevelNonUniformity glnu"
    " GrayLevelNonUniformityNormalized glnu_norm RunLengthNonUniformity rlnu RunLengthNonUniformityNormalized rlnu_norm"
    " RunPercentage r_perc GrayLevelVariance gl_var RunVariance rl_var RunEntropy rl_entr",
    ("glszm", "szm_{}_3D"): "SmallAreaEmphasis sze LargeAreaEmphasis lze LowGrayLevelZoneEmphasis lgze"
    " HighGrayLevelZoneEmphasis hgze SmallAreaLowGrayLevelEmphasis szlge SmallAreaHighGrayLevelEmphasis szhge"
    " LargeAreaLowGrayLevelEmphasis lzlge LargeAreaHighGrayLevelEmphasis lzhge GrayLevelNonUniformity glnu"
    " GrayLevelNonUniformityNormalized glnu_norm SizeZoneNonUniformity zsnu SizeZoneNonUniformityNormalized zsnu_norm"
    " ZonePercentage z_perc GrayLevelVariance gl_var ZoneVariance zs_var ZoneEntropy zs_entr",
    ("gldm", "ngl_{}_3D"): "SmallDependenceEmphasis lde LargeDependenceEmphasis hde LowGrayLevelEmphasis lgce"
    " HighGrayLevelEmphasis hgce SmallDependenceLowGrayLevelEmphasis ldlge SmallDependenceHighGrayLevelEmphasis ldhge"
    " LargeDependenceLowGrayLevelEmphasis hdlge LargeDependenceHighGrayLevelEmphasis hdhge GrayLevelNonUniformity glnu"
    " DependenceNonUniformity dcnu DependenceNonUniformityNormalized dcnu_norm GrayLevelVariance gl_var"
    " DependenceVariance dc_var DependenceEntropy dc_entr",
}


def named(dose_gy, organ, spacing_mm):
    return dict(zip(radiomics.NAMES, radiomics.dosiomic_features(dose_gy, organ, spacing_mm), strict=True))


def test_features_agree_with_the_ibsi_reference_values(dicom_data):
    folder = dicom_data("ibsi")
    phantom = json.loads((folder / "phantom.json").read_text())
    with (folder / "reference_values.csv").open(encoding="utf-8-sig") as file:
        reference = {row["tag"]: row for row in csv.DictReader(file)}
    image, mask = np.array(phantom["image"], float), np.array(phantom["mask"])
    found, raised = named(image, mask, (2, 2, 2)), named(image + 10, mask, (2, 2, 2))
    compared = 0
    for (group, pattern), listed in IBSI_TAGS.items():
        for name, tag in zip(listed.split()[::2], listed.split()[1::2], strict=True):
            row, value = reference[pattern.format(tag)], (raised if "shape" in group else found)[f"{group}: {name}"]
            expected = pytest.approx(float(row["reference value"]), abs=float(row["tolerance"]) + 1e-9)
            assert float(f"{value:.3g}") == expected, name
            compared += 1
    assert compared == 92


def test_each_shape_is_that_of_the_organ_above_its_dose_and_an_empty_one_is_zero():
    dose_gy = np.broadcast_to(np.array([2.0, 10, 10, 25, 25, 25, 60]), (4, 5, 7))
    found = named(dose_gy, dose_gy < 50, (1, 2, 3))
    assert len(found) == 128
    assert [found[f"shape above {level} Gy: VoxelVolume"] for level in (5, 20, 30)] == [20 * 5 * 6, 20 * 3 * 6, 0]
    assert found["shape above 20 Gy: MajorAxisLength"] == pytest.approx(4 * np.std([0, 2, 4, 6, 8]))
