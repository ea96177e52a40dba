"""Networks, masks, scores, run keys, losses and augmentations are those of the first release."""

import numpy as np
import pytest

from tests import pinned

TOLERANCES = {"networks": 2e-3, "augmentations": 2e-3, "losses": 1e-5, "scores": 1e-9}


@pytest.mark.parametrize("group", pinned.GROUPS, ids=lambda group: group.__name__)
def test_the_outputs_on_generated_inputs_are_the_pinned_ones(group, tmp_path):
    stored, found = np.load(pinned.FILE), pinned.outputs(group, tmp_path)
    assert set(found) == {name for name in stored if name.startswith(f"{group.__name__}: ")}
    for name, values in found.items():
        if group is pinned.masks:
            assert (values == stored[name]).mean() >= 0.9999, name
        else:
            tolerance = TOLERANCES.get(group.__name__, 0)
            np.testing.assert_allclose(values, stored[name], 0, tolerance, err_msg=name)
