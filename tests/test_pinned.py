"""Networks, masks, scores, run keys, losses, augmentations and weights are those released."""

import numpy as np
import pytest

from tests import pinned

TOLERANCES = {"networks": 2e-3, "augmentations": 2e-3, "losses": 1e-5, "scores": 1e-9}
TOLERANCES |= {"trainings": 2e-5, "other_networks": 2e-3}
CASES = [(release, group) for release, groups in pinned.GROUPS.items() for group in groups]


@pytest.mark.slow
@pytest.mark.parametrize(("release", "group"), CASES)
def test_the_outputs_on_generated_inputs_are_the_pinned_ones(release, group, tmp_path):
    stored, found = np.load(pinned.file_of(release)), pinned.outputs(group, tmp_path)
    assert set(found) == {name for name in stored if name.startswith(f"{group.__name__}: ")}
    for name, values in found.items():
        if group is pinned.masks:
            assert (values == stored[name]).mean() >= 0.9999, name
        else:
            tolerance = TOLERANCES.get(group.__name__, 0)
            np.testing.assert_allclose(values, stored[name], 0, tolerance, err_msg=name)
