import numpy as np
import pytest

from plbs_jax.backend import max_plus

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("stage_count", [1, 7, 70])
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_end_times_match_a_python_loop(stage_count, dtype, primitives):
    rng = np.random.default_rng(stage_count)
    ready_times = rng.integers(-20, 6 * stage_count, stage_count).astype(dtype)
    durations = rng.integers(9, size=stage_count).astype(dtype)
    expected = [0]
    for ready_time, duration in zip(ready_times, durations, strict=True):
        expected.append(max(expected[-1], ready_time) + duration)
    assert max_plus.compute_end_times(ready_times, durations).tolist() == expected[1:]
    (total,) = max_plus.fold_stages(lambda x, times: x + times.end, ready_times, durations[:, None])
    assert total == sum(expected)
