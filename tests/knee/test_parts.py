"""The defining property of each part that helps a knee model look in the right place."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch import nn

from cellmri.base.errors import InputError
from cellmri.knee.analysis.ablation import knocked_out
from cellmri.knee.data.boxes import CORNERS, EVERY_ROLE
from cellmri.knee.dicom import read_studies
from cellmri.knee.labels.targets import Targets
from cellmri.knee.model.augment import AugmentSettings, augmented, mirrored
from cellmri.knee.model.localisers import ZoomSettings
from cellmri.knee.model.network import LENSES, MIXERS, POOLINGS, READOUTS, ROUTES, KneeModel, ModelConfig, ModelSettings
from cellmri.knee.model.region_pooling import DetailGateSettings, ResidualSettings, overlap
from cellmri.knee.model.tokens import Batch, tokenise
from cellmri.knee.preprocess.crops import HALVES, RegionSettings, knee_centre
from cellmri.knee.preprocess.views import VIEWS, ViewSettings, study_views
from cellmri.knee.preprocess.windows import frame_points
from cellmri.knee.recipes import knee_recipe
from cellmri.knee.simulation.anatomy import REGIONS, injured_knee
from cellmri.knee.simulation.scanner import SITES, Image, Pose, acquire, new_uid, write_series
from cellmri.knee.train.box_losses import AnatomyLoss, GuidanceSettings, SpatialLoss, SpatialSettings
from cellmri.knee.train.losses import ReportLoss, ReportSettings, TrainingSet

FINDINGS = ("Medial OA", "Lateral OA", "ACL")
WHOLE = ViewSettings(pixels=16, windows=3, roles=("sagittal", "coronal", "axial"), centre="joint")
EVERY_VIEW = replace(WHOLE, kinds=tuple(VIEWS), regions=RegionSettings(windows=2))
PLAIN = ModelSettings(encoder="small", width=8, grid=None, dropout=0)
EVERY_PART = replace(
    PLAIN, lenses=tuple(LENSES), mixers=tuple(MIXERS), pooling="queries", routes=tuple(ROUTES), readouts=tuple(READOUTS)
)
POSE = Pose(np.eye(3), np.array([-80.0, 10, -20]))


def study_of(folder, images):
    rng = np.random.default_rng(0)
    for image in images:
        tags = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": new_uid(rng), "RepetitionTime": 3000, "EchoTime": 35}
        write_series(folder / tags["SeriesInstanceUID"], image, tags, rng)
    return read_studies(folder).studies[0]


@pytest.fixture(scope="module")
def knees(tmp_path_factory, reflected):
    """A right knee, and its mirror image."""
    rng = np.random.default_rng(0)
    knee = injured_knee({"Medial OA": 3, "Baker's": 3}, rng)[0]
    images = [acquire(knee, POSE, plane, "pd fs", SITES[0], 48, rng) for plane in WHOLE.roles]
    return [study_of(tmp_path_factory.mktemp("knee"), own) for own in (images, map(reflected, images))]


@pytest.fixture(scope="module")
def views(knees):
    return study_views(knees[0], EVERY_VIEW)


@pytest.fixture
def batch(views):
    return Batch.of({"knee": views})


def chain_of(model, settings=EVERY_VIEW, shaken=False):
    """With `shaken`, no weight is left at its zero start."""
    torch.manual_seed(0)
    network = KneeModel(
        ModelConfig(FINDINGS, settings, model, (0.1, 0.3, 0.6), tuple(tuple(REGIONS[name].flat) for name in FINDINGS))
    )
    for weights in network.parameters() if shaken else ():
        weights.data += 0.2 * torch.randn_like(weights)
    return network.eval()


def scrambled(batch, windows):
    return replace(batch, pixels=torch.rand_like(batch.pixels).where(windows[0, :, None, None, None], batch.pixels))


def of_kind(batch, *kinds):
    return torch.isin(batch.role // 3, torch.tensor([EVERY_VIEW.kinds.index(kind) for kind in kinds]))


@pytest.mark.parametrize("part", ["transformer", "acquisition", "lesion", "grid"])
def test_a_part_starts_as_the_identity_and_can_leave_it(batch, part):
    key = "mixers" if part in MIXERS else "readouts"
    network = chain_of(replace(PLAIN, **{key: (*getattr(PLAIN, key), part)}))
    plain = knocked_out(network, [part])
    assert torch.equal(network(batch).logits, plain(batch).logits)
    network(batch).logits.sum().backward()
    for weights in (network.mixers[-1] if part in MIXERS else network.readouts[part]).parameters():
        weights.data -= weights.grad
    assert not torch.allclose(network(batch).logits, plain(batch).logits)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_sharpening_acts_on_every_pooling_in_prediction_only(batch, pooling):
    network = chain_of(replace(PLAIN, pooling=pooling, mixers=("norm", "sharpen"), sharpness=2), shaken=True)
    blunt = knocked_out(network, ["sharpen"])
    assert (network(batch).attention.amax(dim=-1) > blunt(batch).attention.amax(dim=-1)).all()
    assert torch.equal(network.train()(batch).logits, blunt.train()(batch).logits)


@pytest.mark.parametrize("channels", ["slices", "roles"])
def test_a_mirrored_knee_gets_the_same_answer_from_every_part(knees, channels):
    settings = replace(EVERY_VIEW, channels=channels)
    network = chain_of(EVERY_PART, settings, shaken=True)
    right, left = (study_views(knee, settings) for knee in knees)
    logits = network.logits({"right": right, "left": left, "dim": replace(right, slabs=right.slabs // 3)})
    assert (right.side, left.side) == ("right", "left") and np.abs(right.pixels.astype(int) - left.pixels).max() <= 1
    assert (
        np.abs(logits.loc["left"] - logits.loc["right"]).max()
        < 0.01
        < np.abs(logits.loc["dim"] - logits.loc["right"]).max()
    )


def test_the_locator_turns_only_a_knee_whose_side_is_unknown(knees):
    network = chain_of(replace(PLAIN, lenses=("locator",), routes=("roi",)), WHOLE, shaken=True)

    def taken_for(side, knee, known):
        stacks = tuple(replace(stack, sided=replace(stack.sided, side=side)) for stack in knee.stacks)
        cut = Batch.of({"": study_views(replace(knee, stacks=stacks), replace(WHOLE, windows=4))})
        return network(replace(cut, sided=torch.tensor([known]))).logits

    assert torch.allclose(*(taken_for("right", knee, known=False) for knee in knees), atol=0.01)
    assert not torch.allclose(*(taken_for("right", knee, known=True) for knee in knees), atol=0.01)


def test_a_study_is_not_affected_by_its_companions_padding(knees, views):
    network, short = (
        chain_of(EVERY_PART, shaken=True),
        study_views(replace(knees[0], stacks=knees[0].stacks[2:]), EVERY_VIEW),
    )
    assert torch.allclose(
        network.read({"short": short, "long": views}).logits[0], network.read({"short": short}).logits[0], atol=1e-4
    )


def test_every_part_trains_in_half_precision_on_sampled_windows(knees, views):
    network = chain_of(replace(EVERY_PART, chunk=16), shaken=True).train()
    batch = Batch.of({"long": views, "short": study_views(replace(knees[0], stacks=knees[0].stacks[:1]), EVERY_VIEW)})
    shown = augmented(batch, AugmentSettings(keep=0.75, mirror=True), np.random.default_rng(0))
    assert torch.equal(shown.mask.sum(dim=1), (0.75 * batch.mask.sum(dim=1)).ceil().long())
    with torch.autocast("cpu", torch.bfloat16):
        output = network(shown)
    (output.logits.sum() + sum(output.tokens.batch.notes[name].sum() for name in ("side", "regions"))).backward()
    assert [name for name, one in network.named_parameters() if one.grad is None or not one.grad.isfinite().all()] == []


@pytest.mark.parametrize("pooling", POOLINGS)
def test_nothing_outside_the_roi_has_any_effect(batch, pooling):
    network = chain_of(replace(PLAIN, pooling=pooling, routes=("roi",)), shaken=True)
    output = network(batch)
    [pull] = torch.autograd.grad(output.logits[0, 0], output.tokens.encoded)
    moved = output.tokens.position_mm[0, pull[0].any(dim=-1)].numpy()
    low, high = REGIONS["Medial OA"]
    assert len(moved) > 20 and ((moved > low - 18) & (moved < high + 18)).all()  # half of the largest cell
    assert torch.equal(pull[0].any(dim=-1), overlap(output.tokens, network.plan.usual_mm[None])[0, :, 0] > 0)


def test_overlap_agrees_with_sampling_in_a_steeply_oblique_window():
    frame = Rotation.from_euler("zx", [35, 20], degrees=True).apply([[0.0, 0, 0], [0, 0, -96], [96, 0, 0]])
    one, box = torch.ones(1, 1).long(), np.array([[-12.0, -30, -20], [31, 25, 9]])
    batch = Batch(("",), torch.empty(0), one == 1, one, torch.tensor(frame).float()[None, None], torch.ones(1, 1, 8))
    found = overlap(tokenise(torch.zeros(1, 12, 12, 1), batch), torch.tensor(box).float()[None, None]).reshape(12, 12)
    points = frame_points(frame[None], 120)[0]
    sampled = ((points > box[0]) & (points < box[1])).all(axis=-1).reshape(12, 10, 12, 10).mean(axis=(1, 3))
    assert np.abs(found.numpy() - sampled).max() < 0.15 and found.sum() == pytest.approx(sampled.sum(), rel=0.03)


def test_a_compartment_sees_nothing_of_the_other_and_shares_its_weights(batch):
    network = chain_of(replace(PLAIN, mixers=tuple(MIXERS), readouts=("linear", "compartments")), shaken=True)
    medial, lateral = of_kind(batch, "medial half"), of_kind(batch, "lateral half")
    before, after = network(batch).logits[0], network(scrambled(batch, ~lateral)).logits[0]
    assert torch.isclose(before, after, atol=1e-5).tolist() == [False, True, False]

    x = tokenise(batch.pixels.permute(0, 2, 3, 1), batch).position_mm[0, :, 0].reshape(len(batch.pixels), -1)
    assert x[medial[0]].min() > -2 and x[lateral[0]].max() < 2

    batch.pixels[lateral[0]] = batch.pixels[medial[0]]
    batch.frames_mm[lateral] = batch.frames_mm[medial] * torch.tensor([-1, 1, 1])
    assert torch.isclose(*network(batch).logits[0, :2], atol=1e-5)


def test_the_lateral_half_is_the_mirror_image_of_the_medial_one(tmp_path):
    half = np.random.default_rng(0).integers(1000, size=(9, 40, 20), dtype=np.uint16)
    image = Image(
        np.concatenate([half, half[..., ::-1]], axis=-1),
        np.array([-140.0, 0, 60]),
        np.array([[0, 5.0, 0], [0, 0, -3], [3, 0, 0]]),
    )
    cut = study_views(study_of(tmp_path, [image]), replace(WHOLE, kinds=tuple(HALVES)))
    medial, lateral = np.split(cut.pixels.astype(int), 2)
    assert np.abs(medial - lateral).max() <= 1 < np.abs(medial - lateral[..., ::-1]).mean()


def test_specialists_change_only_the_findings_that_they_serve(batch):
    one = ("lateral oa",)
    model = replace(PLAIN, routes=("gate", "anatomy"), readouts=("linear", "lesion"), lenses=("zoom",))
    model = replace(
        model,
        gate=DetailGateSettings(findings=one),
        zoom=ZoomSettings(one, 2),
        anatomy=ResidualSettings(one),
        lesion=ResidualSettings(one),
    )
    network = chain_of(model, shaken=True)
    output, bare = network(batch), knocked_out(network, ["zoom", "gate", "anatomy", "lesion"])
    assert torch.isclose(output.logits, bare(batch.only(of_kind(batch, "whole"))).logits, atol=1e-5).tolist() == [
        [True, False, True]
    ]
    assert output.tokens.batch.mask.sum() == of_kind(batch, "whole", *HALVES).sum() + 2
    with pytest.raises(InputError, match=r"model.gate.findings: .* Did you mean 'Lateral OA'"):
        chain_of(replace(model, gate=DetailGateSettings(findings=("Lateral AO",))))


def test_a_close_up_shows_detail_that_the_whole_view_lost(tmp_path):
    stripes = np.broadcast_to(np.arange(160) // 4 % 2 * 1000, (3, 160, 160)).astype(np.uint16).copy()
    stripes[:, :10], stripes[:, -10:] = 0, 1000  # black and white, for the intensity window
    image = Image(stripes, np.array([-160.0, -80, 0]), np.array([[0, 0, 4.0], [0, 1, 0], [1, 0, 0]]))
    settings = replace(WHOLE, crop_mm=160, windows=1, kinds=("whole", "joint"), regions=RegionSettings(32, windows=1))
    whole, close = study_views(study_of(tmp_path, [image]), settings).pixels[:, 1, 8, 2:-2].std(axis=1)
    assert whole < 10 and close > 80


@pytest.mark.parametrize("side", [-1, 1])
def test_a_box_lands_on_its_marker_in_every_oblique_view(tmp_path, side):
    centre, images = np.array([80.0 * side, 10, -20]), []
    marker = centre + np.array([-18 * side, 8, -6])
    for axes, degrees in (([0, 2, 1], (5, 0, 25)), ([1, 2, 0], (-20, 4, 0)), ([2, 1, 0], (0, 15, 10))):
        steps = Rotation.from_euler("xyz", degrees, degrees=True).apply(np.eye(3)[axes] * np.c_[[4, 2.5, 2.5]])
        origin = centre - np.array([8, 23.5, 23.5]) @ steps
        distance = np.linalg.norm(origin + np.moveaxis(np.indices((17, 48, 48)), 0, -1) @ steps - marker, axis=-1)
        images.append(Image((1000 * np.exp(-(distance**2) / 200)).astype(np.uint16), origin, steps))
    settings = replace(EVERY_VIEW, pixels=48, windows=9, kinds=("whole", "joint", "medial"), centre="field")
    cut = study_views(study_of(tmp_path, images), replace(settings, regions=RegionSettings(windows=9)))
    in_knee = torch.tensor((marker - cut.centre_mm) * [-side, 1, 1]).float()
    plain = Batch.of({"": cut})
    for batch in (
        plain,
        mirrored(plain),
        augmented(plain, AugmentSettings(shift=0.1, turn_degrees=30, zoom=0.2, contrast=0), np.random.default_rng(0)),
    ):
        tokens = tokenise(batch.pixels[:, 1, :, :, None], batch)
        held = overlap(tokens, torch.stack([in_knee - 3, in_knee + 3])[None, None], slices=1)[0, :, 0]
        showing = tokens.role[0, held > 0].unique()
        assert len(showing) >= 8
        for tag in showing:
            own = held * (tokens.role[0] == tag)
            assert own @ tokens.features[0, :, 0] / own.sum() > 0.8, settings.tags[tag]


def test_six_channels_show_one_place_and_leave_missing_roles_black(knees):
    cut = study_views(knees[0], replace(WHOLE, pixels=32, channels="roles"))
    assert cut.pixels.shape[1] == 6 and not cut.pixels[:, :3].any()
    for window in cut.pixels[[1, 4, 7], 3:, 8:24, 8:24].reshape(3, 3, -1):
        assert np.corrcoef(window).min() > 0.55
    batch = Batch.of({"": cut})
    assert torch.equal(mirrored(batch).pixels[:3], batch.pixels[:3])


def test_the_rule_finds_the_joint_from_either_upright_plane(knees):
    sagittal, coronal, axial = sorted(knees[0].stacks, key=lambda stack: WHOLE.roles.index(stack.plane))
    for stacks in ([sagittal], [coronal], knees[0].stacks):
        assert np.abs(knee_centre(stacks) - POSE.centre_mm).max() < 6 < abs(sagittal.centre_mm[2] - POSE.centre_mm[2])
    assert np.array_equal(knee_centre([axial]), axial.centre_mm)


def lesson_of(rows, value=1.0, state="positive", model=PLAIN):
    """The study `knee` with these rows about its first finding, and another with a box."""
    usual = {
        "study": "knee",
        "finding": FINDINGS[0],
        "kind": "lesion",
        "state": "present",
        "cited": False,
        "role": EVERY_ROLE,
    }
    usual |= dict(zip(CORNERS, REGIONS[FINDINGS[0]].flat, strict=True))
    nowhere = dict.fromkeys(CORNERS, np.nan)
    others = [{"study": "other"}, {"study": "other", "kind": "anatomy"}]
    boxes = pd.DataFrame([usual | (nowhere if "state" in row else {}) | row for row in (*rows, *others)])
    labels = pd.DataFrame({FINDINGS[0]: value}, ["knee", "other"]).reindex(columns=list(FINDINGS))
    targets = replace(Targets.of(labels), state=pd.DataFrame(state, labels.index, labels.columns))
    return TrainingSet(
        ModelConfig(FINDINGS, EVERY_VIEW, model, (0.3,) * 3), targets, labels.assign(language=""), {}, Path(), boxes
    )


@pytest.mark.parametrize(
    ("rows", "value", "state", "pulls"),
    [
        ([], 1, "positive", {0}),
        ([], 0.06, "unmentioned", {0}),
        ([], 0.02, "negative", {-1}),
        ([{"state": "invisible"}], 1, "positive", {0}),
        ([{"state": "invisible"}], 0.02, "negative", {0}),
        ([{"state": "negative"}], np.nan, "failed", {-1}),
        ([{"state": "negative", "role": 1}], 1, "positive", {-1, 0}),
        ([{"kind": "slice", "cited": True}], 1, "positive", {0}),
        ([{}], 1, "positive", {-1, 0, 1}),
        ([{}], 0.25, "mild", {-1, 0}),
    ],
)
def test_missing_invisible_and_negative_stay_distinct(batch, rows, value, state, pulls):
    model = replace(PLAIN, readouts=("linear", "lesion"))
    output = chain_of(model)(batch)
    loss = SpatialLoss(lesson_of(rows, value, state, model), SpatialSettings())(output, batch)
    [gradient] = torch.autograd.grad(loss, output.tokens.batch.notes["lesion"])
    assert (
        set((-gradient[..., 0]).sign().unique().tolist()) == pulls and not gradient[..., 1:].any() and loss.isfinite()
    )


def test_a_citation_teaches_only_its_own_slice(batch):
    tokens, depth = chain_of(PLAIN)(batch).tokens, batch.frames_mm[0, 4, 0, 1].item()  # the middle coronal window
    cited = {"cited": True, "role": 1, "y_min": depth, "y_max": depth}
    target, known = SpatialLoss(lesson_of([cited]), SpatialSettings()).cells(tokens)
    assert target.any() and set(tokens.role[known[..., 0]].remainder(3).tolist()) == {1}
    assert (tokens.position_mm[known[..., 0]][:, 1] - depth).abs().max() < 9


@pytest.mark.parametrize(
    ("weights", "rows", "value", "state", "taught"),
    [
        ((1, 1, 1), [], 1, "positive", False),
        ((1, 1, 1), [], 0.06, "unmentioned", False),
        ((0, 0, 1), [], 0.02, "negative", True),
        ((1, 0, 0), [{"kind": "anatomy"}], np.nan, "failed", True),
        ((0, 1, 0), [{"kind": "anatomy"}], np.nan, "failed", False),
        ((0, 1, 0), [{"kind": "anatomy"}], 1, "positive", True),
        ((1, 1, 0), [{"kind": "anatomy", "z_min": 500, "z_max": 520}], 1, "positive", False),
    ],
)
def test_attention_is_taught_only_what_is_known(batch, weights, rows, value, state, taught):
    output = chain_of(replace(PLAIN, routes=("anatomy",)))(batch)
    loss = AnatomyLoss(lesson_of(rows, value, state), GuidanceSettings(*weights))(output, batch)
    [gradient] = torch.autograd.grad(loss, output.tokens.batch.notes["anatomy"])
    assert gradient[:, 0].any() == taught and not gradient[:, 1:].any() and gradient.isfinite().all()


def test_a_study_without_an_embedding_gives_the_report_head_no_gradient(views, tmp_path):
    (tmp_path / "text.csv").write_text("study,a,b\nother,1,0\nthird,0,1\nheld out,9,9\n")
    training_set = lesson_of([])
    training_set = replace(
        training_set, studies=pd.DataFrame({"language": ""}, ["knee", "other", "third"]), data=tmp_path
    )
    batch = Batch.of({"knee": views, "other": views})
    output, loss = chain_of(PLAIN)(batch), ReportLoss(training_set, ReportSettings("text.csv"))
    assert torch.autograd.grad(loss(output, batch), output.pooled)[0].any(dim=(1, 2)).tolist() == [False, True]
    assert loss.vectors.tolist() == [[0, 0], [0.5, -0.5], [-0.5, 0.5]]


def test_the_competition_recipe_takes_a_step_and_predicts_at_its_full_sizes(knees):
    """With the small encoder, to be quick. The benchmark `knee_competition` does it with the pretrained one."""
    recipe = knee_recipe("competition", overrides=["competition.model.encoder=small"])
    assert len(recipe.views.roles) == 6 and recipe.views.crop_mm == 140 and 336 <= recipe.views.pixels <= 384
    cut = {"knee": study_views(replace(knees[0], stacks=knees[0].stacks[:1]), recipe.views)}
    network = chain_of(recipe.model, recipe.views)
    before, optimiser = network.logits(cut), torch.optim.SGD(network.parameters(), 0.1)
    logits = network.train()(augmented(Batch.of(cut), recipe.train.augment, np.random.default_rng(0))).logits
    nn.functional.softplus(-logits).sum().backward()
    optimiser.step()
    assert network.encoder.layers[0].weight.grad.any() and (network.logits(cut) > before).all(axis=None)


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        ("model.lenses=locator", "locator in train.losses"),
        ("train.losses=findings,locator", "locator in model.lenses"),
        ("model.lenses=zoom", "a close-up"),
        ("model.routes=gate", "a close-up"),
        ("model.routes=roi", "boxes.tables"),
        ("train.losses=findings,spatial", "boxes.tables"),
        ("model.readouts=compartments", "medial half and lateral half"),
    ],
)
def test_a_part_says_what_it_needs(setting, remedy):
    with pytest.raises(InputError, match=remedy):
        knee_recipe(overrides=[f"knee.{setting}"])
