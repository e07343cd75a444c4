import numpy as np
import pytest

from ftxlib import problems


@pytest.mark.slow
def test_data_and_errors_are_those_of_package():
    problem = problems.apebench(scenario="diff_burgers", axes=2, points=16, frames=3)
    truth = problem.generate(30, seed=773)
    expected = problem.build_scenario(test_temporal_horizon=2).get_test_data()
    np.testing.assert_array_equal(np.stack([truth.u, truth.v], axis=2), expected)
    prediction = (truth * (1 + 0.1 * truth.time)).transpose("y", ...)
    # The package adds the errors of the two channels.
    np.testing.assert_allclose(problem.compute_errors(prediction, truth), [0.2, 0.4], rtol=1e-4)
    with pytest.raises(ValueError, match=r"scenario must be one of .*diff_ks"):
        problems.apebench(scenario="ks").generate(1)
