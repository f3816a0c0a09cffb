from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cellmri.base.errors import InputError
from cellmri.cells.calibrating import HeldOutVideo
from cellmri.cells.lineage import Lineage, sketch
from cellmri.cells.metric import Score, score_lineages
from cellmri.cells.policies import EditCaps, apply_policies, read_policies, write_policies
from cellmri.cells.promotion import GateSettings, judge_change
from cellmri.cells.trials import PolicySettings, try_policies
from cellmri.evidence.provenance import Exposure, Provenance

RECOVERY = PolicySettings(steps=("recovery",), folds=3)
VIDEOS = [f"{embryo}_{field}" for embryo in "ab" for field in range(20)]


def scored(mended=0, nodes=20000):
    """Forty videos in which `mended` missed edges are found."""
    counts = {"edge_tp": 900 + mended, "edge_fp": 40, "edge_fn": 200 - mended, "division_tp": 1, "division_fp": 1}
    return Score(pd.DataFrame({"video": VIDEOS, **counts, "division_fn": 2, "nodes": nodes, "estimated_nodes": 20000}))


def test_noise_is_rarely_promoted_and_a_real_gain_usually_is():
    rng, quick, before = np.random.default_rng(0), GateSettings(resamples=500), scored()

    def promoted(mean, evaluations):
        changes = (scored(rng.normal(mean, 10, 40).round().astype(int)) for _ in range(evaluations))
        return np.mean([judge_change(before, after, quick).promoted for after in changes])

    assert promoted(0, 300) <= 0.07
    assert promoted(8, 20) >= 0.9


@pytest.mark.parametrize(
    ("after", "gate"),
    [
        (scored(np.array([200] + [0, 0, 1] * 13)), "spread"),
        (scored(np.array([20] * 20 + [1] * 15 + [-4] * 5)), "embryos"),
        (scored(nodes=19000), "node adjustment"),
        (scored(-5, nodes=15000), "node adjustment"),
    ],
)
def test_each_false_gain_is_refused_by_its_own_gate(after, gate):
    promotion = judge_change(scored(), after)
    assert promotion.failed == [gate] and after.total > scored().total


def test_a_gain_in_divisions_may_not_hide_a_loss_of_edges():
    after = scored(-10)
    after.counts[["division_tp", "division_fn"]] = 3, 0
    assert judge_change(scored(), after).failed == ["node adjustment"]


@pytest.fixture(scope="module")
def videos(forgetful):
    return [forgetful(f"{embryo}_1", seed) for seed, embryo in enumerate("abcdef")]


def attempt(videos, settings=RECOVERY, **options):
    return try_policies(videos, settings, reach_um=3, dense=True, **options)


def test_a_promoted_policy_is_scored_exactly_and_works_on_a_new_video(forgetful, videos, tmp_path):
    replacement, recovery = attempt(videos, PolicySettings(folds=3))
    assert not replacement.policy.enabled and "refused by gain" in replacement.policy.reason
    assert recovery.policy.enabled and recovery.origin.unit == "embryo" and not recovery.notes
    truth = {video.name: video.truth for video in videos}
    assert recovery.after.total == score_lineages(recovery.lineages, truth, 3, dense=True).total
    assert sorted(", ".join(recovery.rounds["evaluation"][:-1]).split(", ")) == list("abcdef")

    write_policies([replacement.policy, recovery.policy], tmp_path / "policies.json")
    policies, new = read_policies(tmp_path / "policies.json"), forgetful("new", 99)
    edited = apply_policies(new.lineage, policies)
    assert score_lineages(edited, new.truth, 3).division_jaccard > 0.6
    assert edited.parent_counts.max() == 1 and edited.child_counts.max() == 2
    capped = apply_policies(new.lineage, [replace(policies[1], caps=EditCaps(per_video=2))])
    assert (capped.child_counts == 2).sum() == 2
    forced = replace(policies[0], enabled=True, thresholds={"min_margin": 0, "max_penalty": 9})
    for odd in (sketch(), sketch("0:0"), sketch("0:0 1:0"), sketch("0:0 2:0", "1:5 2:0", "2:0 3:1", "2:0 3:2")):
        assert len(apply_policies(odd, [forced, policies[1]])) == len(odd)


def test_the_truth_of_an_evaluated_video_never_shapes_its_edits(videos):
    scrambled = replace(videos[0], truth=videos[0].lineage)
    (honest,), (misled,) = attempt(videos), attempt([scrambled, *videos[1:]])
    assert (
        honest.lineages["a_1"].edges.tolist()
        == misled.lineages["a_1"].edges.tolist()
        != videos[0].lineage.edges.tolist()
    )
    assert "embryos" in misled.promotion.failed


def distracted(video, seed):
    """Truth, except that some links lead to a stray node beside the right one."""
    rng, truth = np.random.default_rng(seed), video.truth
    wrong = np.flatnonzero((truth.child_counts[truth.edges[:, 0]] == 1) & (rng.random(len(truth.edges)) < 0.03))
    edges, targets, strays = truth.edges.copy(), truth.edges[wrong, 1], len(truth) + np.arange(len(wrong))
    edges[wrong, 1] = strays
    frames, places = np.append(truth.frames, truth.frames[targets]), truth.positions[targets] + [0, 3, 3]
    return replace(video, lineage=Lineage.from_ids(range(len(frames)), frames, [*truth.positions, *places], edges))


def test_edge_replacement_mends_wrong_links_and_changes_nothing_else(videos):
    wrong = [distracted(video, seed) for seed, video in enumerate(videos)]
    (evaluation,) = attempt(wrong, PolicySettings(steps=("replacement",), folds=3))
    assert evaluation.policy.enabled and evaluation.after.edge_jaccard > 0.99 > 0.96 > evaluation.before.edge_jaccard
    for video in wrong:
        edited = evaluation.lineages[video.name]
        assert edited.child_counts.tolist() == video.lineage.child_counts.tolist() and edited.parent_counts.max() == 1


def in_voxels(video):
    return replace(video, lineage=replace(video.lineage, positions=video.lineage.positions / [1, 1, 0.9]))


def test_a_deployed_path_in_other_units_fails_the_replay(videos):
    (evaluation,) = attempt(videos, replay=in_voxels)
    assert evaluation.promotion.failed == ["replay"] and not evaluation.policy.enabled


def test_an_epoch_chosen_on_the_scored_embryo_or_too_many_edits_fail_their_gates(videos):
    leaky = Provenance("tracker", (Exposure("epoch choice", "toy", "truth", {"embryo": ("a",)}),))
    strict = replace(RECOVERY, gates=GateSettings(max_edits=3))
    (evaluation,) = attempt([replace(videos[0], provenance=leaky), *videos[1:]], strict)
    assert evaluation.promotion.failed == ["edits", "separation"] and evaluation.origin.grade.level == "seen"


def test_center_support_is_a_feature_that_deployment_must_have(videos):
    (evaluation,) = attempt([replace(video, center=lambda frames, _: np.ones(len(frames))) for video in videos])
    assert "center_1" in evaluation.policy.scorer.features and evaluation.policy.enabled
    with pytest.raises(InputError, match="Center support needs a movie"):
        apply_policies(videos[0].lineage, [evaluation.policy])


def test_too_few_groups_are_refused_with_the_unit_that_would_do(videos):
    with pytest.raises(InputError, match=r"3 groups are needed.*only 2.*Time blocks"):
        attempt(videos[:2])
    one_embryo = [replace(video, groups={"embryo": "a", "video": video.name}) for video in videos]
    with pytest.raises(InputError, match=r"3 groups are needed.*by embryo there are only 1.*--group-by video"):
        attempt(one_embryo, group_by="embryo")


def test_videos_with_nothing_to_learn_give_disabled_policies():
    still = [
        HeldOutVideo({"embryo": name, "video": name}, sketch(*paths), sketch("0:0 1:0"))
        for name, paths in zip("abc", ([], ["0:0"], ["0:0 1:0"]), strict=True)
    ]
    for evaluation in attempt(still, PolicySettings()):
        assert not evaluation.policy.enabled and "nothing to learn" in repr(evaluation) and evaluation.edits.empty
