from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

from cellmri.base.errors import InputError
from cellmri.cells.ensembling import TrackerBlend, blend_candidates, complementarity
from cellmri.cells.lineage import sketch


def candidates(paths, scores, chances):
    return replace(sketch(*paths), node_data={"score": expit(scores)}, edge_data={"probability": expit(chances)})


def test_logits_are_averaged_and_a_lone_detection_must_be_sure():
    a = candidates(["0:0 1:0", "0:20", "0:40"], [3.0, 3, 0, 5], [2.0])
    b = candidates(["0:1 1:1", "0:1 1:30", "1:60"], [1.0, 1, 4, 1], [-1.0, 1.5])
    blended = blend_candidates(a, b)
    assert blended.positions[:, 2].tolist() == [0.5, 0.5, 40, 30] and blended.ids.tolist() == [0, 1, 3, 4]
    assert logit(blended.node_data["score"]) == pytest.approx([2, 2, 2, 1])
    assert logit(blended.edge_data["probability"]) == pytest.approx([0.5, 1.5])  # The anchor abstains on the second.
    assert blend_candidates(a, b, TrackerBlend(1)).positions[:, 2].tolist() == [1, 1, 30, 60]


def test_consensus_firms_up_a_doubtful_link_that_both_prefer():
    a, b = (candidates(["0:0 1:5", "0:10 1:5"], [1.0] * 3, chances) for chances in ([-0.2, -1], [3, -4]))
    assert blend_candidates(a, b, TrackerBlend(gate="consensus")).edge_data["probability"][0] > 0.5


def test_empty_members_and_scores_that_are_no_probabilities():
    a = candidates(["0:0 1:0"], [0.0, 5], [2.0])
    assert len(blend_candidates(sketch(), sketch())) == 0 and blend_candidates(a, sketch()).ids.tolist() == [1]
    with pytest.raises(InputError, match="between 0 and 1"):
        blend_candidates(a, replace(a, node_data={"score": np.array([3.0, 40.0])}))


def test_the_oracle_keeps_only_the_errors_that_both_make():
    truth = sketch("0:20 1:20 2:10", "1:20 2:30", "0:60 1:60", "0:90 1:90")
    a = sketch("0:20 1:20 2:10", "1:20 2:30", "0:60 1:75", "0:90 1:105")
    b = sketch("0:20 1:20 2:10", "0:60 1:60", "0:90 1:110")
    found = complementarity(a, b, truth)
    assert found.table.to_numpy().tolist() == [[2, 1, 1, 1], [0, 1, 0, 0]]
    assert found.oracle.total == pytest.approx(4 / 6 + 0.1) and found.uplift == pytest.approx(4 / 6 - 3 / 7)
