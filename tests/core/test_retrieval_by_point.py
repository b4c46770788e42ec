import numpy as np

from jtemb import core


def test_each_point_has_its_own_figures_and_one_that_is_alone_has_none():
    z, labels = np.array([[0.0], [2], [3], [9], [99]]), np.array([0, 0, 1, 1, 2])
    each = core.retrieval(z, labels, ks=[1, 2], by_point=True)
    np.testing.assert_array_equal(each.recall, [[1, 1], [0, 1], [0, 0], [1, 1], [np.nan] * 2])
    np.testing.assert_array_equal(each.map_at_r, [1, 0, 0, 1, np.nan])
