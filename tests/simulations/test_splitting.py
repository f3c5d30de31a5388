import numpy as np
import pytest

from rtfed.phantoms.planned import phantom_records
from rtfed.studies.extraction import Case, Traits
from rtfed_sim.options import Split
from rtfed_sim.splitting import dealt_sites, partitions
from rtfed_sim.styles import organ_change, styled

CASES = [Case(str(n), None, Traits(marks=frozenset(), target_cc=n * 37 % 101)) for n in range(101)]


def deal(split, count=4):
    return dealt_sites(CASES, [], count, split, np.random.default_rng(0))


@pytest.mark.parametrize("split", Split)
@pytest.mark.parametrize("count", [1, 4, 101])
def test_every_patient_is_at_exactly_one_site_and_no_site_is_empty(split, count):
    sites = deal(split, count)
    assert sorted(case.id for site in sites for case in site.training) == sorted(case.id for case in CASES)
    assert all(site.training for site in sites)


def test_each_split_has_its_shape():
    assert [len(site.training) for site in deal(Split.EVEN)] == [26, 25, 25, 25]
    uneven = [len(site.training) for site in deal(Split.UNEVEN)]
    assert 3 < uneven[-1] / uneven[0] < 5
    volumes = [case.traits.target_cc for site in deal(Split.SKEWED) for case in site.training]
    assert volumes == sorted(volumes)


def test_each_patient_is_held_out_in_one_fold_and_never_trained_on_there():
    folds = partitions(CASES, {}, 5, 0.2, np.random.default_rng(0))
    assert sorted(case.id for _, held in folds for case in held) == sorted(case.id for case in CASES)
    assert all(len({case.id for case in training + held}) == len(training + held) == 101 for training, held in folds)


def test_a_style_moves_an_organs_dose_its_own_way_and_leaves_the_targets():
    (record,) = phantom_records(["SpinalCord"], [70], count=1, seed=0)
    before = record.load().imaging
    cord, target = (structure.region.indices for structure in before.structures)
    for style in range(4):
        after = styled(record, style).load().imaging.dose.values.ravel()
        change = after[cord].mean() / before.dose.values.ravel()[cord].mean() - 1
        assert 0.4 < change / organ_change(style, "SpinalCord") < 1.6
        assert (after[target] == before.dose.values.ravel()[target]).all()
