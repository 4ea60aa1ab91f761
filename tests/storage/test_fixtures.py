"""Policies of earlier releases still load, and give the same scores.

`version_1` is from release 0.2.0, and `version_2` from 0.3.0. `modules` holds the user code that
they name, as those releases documented it. The release that wrote a run recorded its `scores.json`.
"""

import json

import numpy as np
import pytest
from conftest import isolate_imports
from fixtures import scoring
from reference import FIXTURES, get_fixture_name

RUNS = sorted(FIXTURES.glob("version_*/*"))


@pytest.mark.parametrize("run", RUNS, ids=get_fixture_name)
def test_a_stored_policy_gives_the_same_scores(run):
    with isolate_imports(FIXTURES / "modules"):
        scores = scoring.score_fixed_level(run)
    expected = json.loads((run / "scores.json").read_text())
    assert list(scores) == list(expected)
    actual_scores, expected_scores = (np.array(list(x.values())) for x in (scores, expected))
    spread = np.ptp(expected_scores, axis=0)
    assert spread.any()
    assert np.allclose(actual_scores, expected_scores, rtol=1e-5, atol=1e-3 * spread)
