"""Outputs whose shape depends on the data."""

import numpy as np
import pytest

from quantizer.judge.sqnr import Tally


@pytest.mark.parametrize("order", [1, -1])
def test_a_changed_shape_of_an_integer_output_counts_in_any_order(order):
    tally = Tally()
    for want, have in [(np.arange(5), np.arange(4)), (np.arange(5), np.arange(5))][::order]:
        tally.add(want, have)
    assert tally.noise == 0.5
