import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from models.estimates import binomial, censoring_weights, proportion


def test_22_of_25_is_69_to_97_percent():
    share = proportion(np.arange(25) < 22)
    assert (share.value, share.low, share.high) == pytest.approx((0.88, 0.68781, 0.97453), abs=1e-5)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 30) | st.integers(0, 10**6), st.integers(1, 30) | st.integers(1, 10**6), st.booleans())
def test_intervals_are_clopper_and_pearsons(some, others, swap):
    count, total = others if swap else some, some + others
    share, exact = binomial(count, total), binomtest(count, total).proportion_ci()
    assert (share.low, share.high) == pytest.approx(exact, rel=1e-4, abs=1e-11)


def test_a_share_of_nobody_is_unknown():
    assert np.isnan(binomial(0, 0).value)
    assert np.isnan(proportion(np.array([True]), np.zeros(1)).high)


@pytest.mark.parametrize("count", [0, 22, 25])
def test_equal_weights_change_nothing(count):
    weighted, plain = proportion(np.arange(25) < count, np.full(25, 3.0)), binomial(count, 25)
    assert (weighted.low, weighted.high) == pytest.approx((plain.low, plain.high))


def test_where_nobody_reaches_the_horizon_the_risk_is_the_last_on_the_curve():
    days, died = np.array([2.0, 5, 10, 20, 30]), np.array([False, True, False, False, False])
    weights = censoring_weights(days, ~died, np.zeros(5, int))
    assert proportion(died, weights).value == pytest.approx(1 / 4)  # one death among four at risk
