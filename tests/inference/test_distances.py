"""The distances of bare samples, which are sorted before they reach compiled code."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats
from support import quietly

import jaxfit as jf


def test_ties_gaps_and_ragged_rows_give_scipys_distances():
    x = np.random.default_rng(0).normal(size=(4, 30)).round(1)
    x[1, 3:9] = x[2, 0] = x[3] = np.nan
    rows, before = [row[~np.isnan(row)] for row in x], x.copy()
    for batch in (x, np.asfortranarray(x), rows):
        with quietly():
            found = np.transpose(jf.fit_distribution("normal", batch).gof())
        assert np.isnan(found[3]).all()
        for distances, row in zip(found[:3], rows, strict=False):
            known = {"loc": row.mean(), "scale": row.std()}
            expected = [
                stats.goodness_of_fit(
                    stats.norm, row, known_params=known, statistic=name, n_mc_samples=1
                ).statistic
                for name in ("ks", "cvm", "ad")
            ]
            assert_allclose(distances, expected, 1e-9)
    np.testing.assert_array_equal(x, before)
