from dataclasses import replace

import numpy as np
import pytest

from cellmri.evidence.provenance import Grade
from cellmri.evidence.verdict import Difference, interval, judge, paired_bootstrap, resample

GAIN = Difference(a=0.9, b=0.92, low=0.01, high=0.03, groups=8, unit="embryo", resamples=5000, undefined=0)
SEALED = Grade("sealed", "embryo")


def test_resamples_are_multinomial_counts_across_batches():
    counts = resample(lambda counts: counts, 3000, np.random.default_rng(0), 800)
    assert counts.shape == (800, 3000) and (counts.sum(axis=1) == 3000).all()
    assert (counts == 0).mean() == pytest.approx(np.exp(-1), abs=0.002) and len(np.unique(counts, axis=0)) == 800


def test_with_eight_groups_the_expanded_interval_covers_better_than_plain_percentiles():
    rng, expanded, plain = np.random.default_rng(0), [], []
    for values in rng.normal(size=(600, 8)):
        draws = resample(lambda counts, values=values: counts @ values, 8, rng, 1000)
        expanded.append(np.prod(interval(draws, 8)) < 0)
        plain.append(np.prod(np.quantile(draws, [0.025, 0.975])) < 0)
    assert np.mean(plain) < 0.91 < np.mean(expanded) < 0.97


def test_undefined_resamples_are_counted_and_one_group_has_no_interval():
    def needs_first(counts):
        return np.where(counts[:, 0] > 0, 1.0, np.nan)

    found = paired_bootstrap(needs_first, lambda counts: 3 * needs_first(counts), 10, "video", np.random.default_rng(0))
    assert (found.delta, found.low, found.high) == (2, 2, 2) and "resamples had no score" in str(found)
    assert found.undefined / found.resamples == pytest.approx(0.9**10, abs=0.02)
    assert np.isnan(interval(np.ones(10), 1)).all()


@pytest.mark.parametrize(
    ("changes", "level", "outcome"),
    [
        ({}, "sealed", "better"),
        ({}, "declared", "better"),
        ({"b": 0.88, "low": -0.03, "high": -0.01}, "cross-fitted", "worse"),
        ({"low": 0.0}, "sealed", "unresolved"),
        ({"groups": 5}, "sealed", "unresolved"),
        ({"groups": 6}, "sealed", "better"),
        ({"low": np.nan, "high": np.nan}, "sealed", "unresolved"),
        ({"a": np.nan}, "sealed", "invalid"),
        ({}, "seen", "invalid"),
        ({}, "unknown", "invalid"),
    ],
)
def test_the_verdict(changes, level, outcome):
    for grades in ((SEALED, Grade(level, "embryo")), (Grade(level, "embryo"), SEALED)):
        assert judge(replace(GAIN, **changes), grades).outcome == outcome


def test_a_mismatch_is_invalid_and_names_stay_text():
    verdict = judge(GAIN, (SEALED, SEALED), ("<b>old</b>", "new"), mismatch="Other videos.")
    assert (verdict.outcome, verdict.reason) == ("invalid", "Other videos.")
    assert "&lt;b&gt;old" in verdict._repr_html_()
