import numpy as np
import pytest

from cellmri.cells.errors.taxonomy import DIVISION_REASONS, EDGE_REASONS, classify_errors
from cellmri.cells.lineage import sketch
from cellmri.cells.metric import COUNTS, read_both

DIVISION = sketch("0:20 1:20 2:10 3:10", "1:20 2:30 3:30")


@pytest.mark.filterwarnings("ignore:There is no")
@pytest.mark.parametrize(
    ("submission", "known"),
    [
        ("classic", {"44b6_0113de3b": [37, 3, 13, 0, 1, 0], "44b6_0b24845f": [0, 0, 49, 0, 0, 0]}),
        ("learned", {"44b6_0113de3b": [25, 8, 25, 0, 1, 0]}),
    ],
)
def test_real_submissions_add_up_to_their_known_counts(shared, submission, known):
    folder = shared / "data" / "biohub"
    errors = classify_errors(*read_both(folder / f"{submission}-submission.csv", folder / "truth"))
    table, incidents = errors.table().set_index("video"), errors.incidents.groupby("video").sum()
    for video, counts in known.items():
        assert table.loc[video, COUNTS].tolist() == counts
        assert table.loc[video, list(EDGE_REASONS)].sum() == counts[2]
        assert incidents.loc[video, ["edge_fp", "edge_fn"]].tolist() == counts[1:3]
    assert errors.table("embryo")[list(EDGE_REASONS)].to_numpy().sum() == table["edge_fn"].sum()


@pytest.mark.parametrize("rules", ["local", "component"])
def test_every_miss_of_the_known_answers_has_exactly_one_reason(shared, rules):
    folder = shared / "checks" / "metric"
    pred, truth = read_both(folder / "pred.csv.gz", folder / "truth.csv.gz", (1.625, 0.40625, 0.40625))
    names = [name for name in truth if name in pred][::5]
    errors = classify_errors(*({name: side[name] for name in names} for side in (pred, truth)), rules=rules)
    table = errors.table()
    assert table[list(EDGE_REASONS)].sum(axis=1).tolist() == table["edge_fn"].tolist()
    assert table[list(DIVISION_REASONS)].sum(axis=1).tolist() == table["division_fn"].tolist()
    assert errors.missed_divisions["reason"].nunique() >= 4 and (errors.incidents["loss"] >= 0).all()


def test_edge_reasons_name_the_unmatched_end():
    missed = classify_errors(sketch("0:0", "1:0", "4:0"), sketch("0:0 1:0 2:0 3:0 4:0")).missed_edges
    assert missed["reason"].tolist() == ["both_matched", "target_unmatched", "both_unmatched", "source_unmatched"]
    assert missed["predicted_target"].tolist() == [1, -1, -1, 2]


def test_component_classes_follow_family_trees():
    attempts = {
        "stages_disconnected": sketch("0:20 1:20 2:10 3:10", "2:30 3:30"),
        "connected_without_fork": sketch("0:20 1:20 2:10 3:30"),
    }
    errors = classify_errors(attempts, dict.fromkeys(attempts, DIVISION), rules="component")
    assert errors.missed_divisions["reason"].tolist() == list(attempts)

    twice = sketch("0:20 1:10", "0:20 1:30", "3:20 4:10", "3:20 4:30")
    one_fork = sketch("0:20 1:10 2:20 3:20 4:10 5:0", "0:20 1:30 2:30 3:40 4:30")
    assert classify_errors(one_fork, twice, rules="component").missed_divisions["reason"].tolist() == [
        "fork_assignment_conflict"
    ]


def test_a_perfect_lineage_has_an_empty_anatomy_and_a_loss_is_the_gain_of_mending():
    perfect = classify_errors(DIVISION, DIVISION, dense=True)
    assert perfect.incidents.empty and perfect.table("embryo")[[*EDGE_REASONS, *DIVISION_REASONS]].to_numpy().sum() == 0
    flawed = classify_errors(sketch("0:20 1:20 2:10 3:10", "2:30 3:30"), DIVISION, dense=True)
    assert np.allclose(flawed.incidents["loss"], perfect.score.total - flawed.score.total)
