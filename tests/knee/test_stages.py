"""Site offsets, teachers, borrowed starts, outside studies and soups, on a tiny simulated cohort."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pydicom
import pytest
import torch
from scipy.special import expit, logit

from cellmri.app.knee_oof import knee_oof
from cellmri.base.errors import InputError, InputWarning
from cellmri.evidence.predictions import read_predictions
from cellmri.evidence.provenance import grade, to_json
from cellmri.evidence.selection import read_composition
from cellmri.knee import fitting
from cellmri.knee.analysis.checks import metadata_auc, site_checks, site_rates
from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.fitting import fit_model
from cellmri.knee.io import stacks
from cellmri.knee.model.features import weights_hash
from cellmri.knee.phantom import write_phantom
from cellmri.knee.prediction import predict_studies
from cellmri.knee.recipes import knee_recipe, seeded
from cellmri.knee.stages import check_borrowing
from cellmri.knee.train import loop as training
from cellmri.knee.train.soups import soup

pytestmark = pytest.mark.filterwarnings("ignore::cellmri.base.errors.InputWarning")
TINY = "train.epochs=2", "views.windows=2"


def overrides(*settings):
    return [f"knee-quick.{setting}" for setting in (*TINY, *settings)]


def recipe(*settings):
    return knee_recipe("knee-quick", overrides=overrides(*settings))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CELLMRI_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield write_phantom(tmp_path_factory.mktemp("phantom"), 14, test_studies=3, experts=5, pixels=32)


@pytest.fixture(scope="module")
def cohort(data):
    return gather_cohort(data, recipe())


@pytest.fixture(scope="module")
def split(cohort):
    return split_cohort(cohort, 2)


@pytest.fixture(scope="module")
def elsewhere(data, tmp_path_factory):
    """Another collection, graded for one of our findings and one that we lack. Its patient ids look like ours."""
    folder = write_phantom(tmp_path_factory.mktemp("elsewhere"), 4, test_studies=0, pixels=32, seed=1)
    table = pd.read_csv(folder / "truth.csv", index_col=0)[["Medial OA"]].rename(columns=str.lower)
    table.assign(Plica=[0, 1, 0, 1]).to_csv(folder / "train.csv")
    return folder


@pytest.fixture(scope="module")
def make_run(data, tmp_path_factory, without_kernels):
    def make(name, *settings, folder=data):
        with without_kernels():
            out = tmp_path_factory.mktemp("runs") / name
            return knee_oof(folder, out, recipe="knee-quick", overrides=overrides(*settings), folds=2)

    return make


@pytest.fixture(scope="module")
def plain(make_run):
    return make_run("plain")


@pytest.fixture(scope="module")
def wider(make_run):
    return make_run("wider", "views.pixels=24", "views.crop_mm=150", "sites.table=true", "sites.acquisition=true")


@pytest.fixture(scope="module")
def grader(make_run, elsewhere):
    """A run on other patients, with other findings."""
    table = pd.read_csv(elsewhere / "train.csv")
    for file in elsewhere.glob("train_series/*/*/*"):
        image = pydicom.dcmread(file)
        image.PatientID = ""
        target = elsewhere.with_name("anonymous") / file.relative_to(elsewhere)
        target.parent.mkdir(parents=True, exist_ok=True)
        image.save_as(target)
    table.to_csv(elsewhere.with_name("anonymous") / "train.csv", index=False)
    return make_run("grader", folder=elsewhere.with_name("anonymous"))


@pytest.fixture
def fit(cohort, split, monkeypatch):
    """Fit fold 0. The result also has its grade, and each stage's targets and model."""
    stages, one_stage = [], fitting._fit

    def watched(fold, targets, start):
        found = one_stage(fold, targets, start)
        stages.append(SimpleNamespace(targets=targets, model=found.predictor))
        return found

    def run(*settings, cohort=cohort, **options):
        stages.clear()
        found = fit_model(cohort, seeded(recipe(*settings), 0), split[split["fold"] != 0], **options)
        level = grade(found.predictor.provenance, split[split["fold"] == 0], "patient").level
        return SimpleNamespace(**found._asdict(), level=level, stages=list(stages), targets=stages[-1].targets)

    monkeypatch.setattr(fitting, "_fit", watched)
    return run


def soft_labels(stage, cohort):
    return expit(stage.model.network.logits({study: cohort.views[study] for study in stage.targets.value.index}))


def test_sites_come_from_the_table_the_scanner_or_the_language(data, cohort):
    true = pd.read_csv(data / "grades.csv", index_col=0)["site"][cohort.studies.index]
    assert true.groupby(cohort.studies["site"]).nunique().tolist() == [1, 1, 1]
    assert {"en"} < set(gather_cohort(data, recipe("data.sites=language")).studies["site"]) <= {"en", "de", "es", "tr"}
    with pytest.raises(InputError, match="Add a `site` column"):
        gather_cohort(data, recipe("data.sites=table"))


def test_a_site_of_one_study_an_unseen_site_and_a_single_site(fit, cohort, split):
    alone, unseen = split["study"][split["fold"] != 0], split["study"][split["fold"] == 0].iloc[0]
    alone = alone[~alone.isin(cohort.expert.index)].iloc[0]
    sites = pd.Series("main", cohort.studies.index)
    assert not fit("sites.table=true", cohort=replace(cohort, studies=cohort.studies.assign(site=sites))).offsets.any(
        axis=None
    )
    sites[alone], sites[unseen] = "alone", "unseen"
    found = fit("sites.table=true", cohort=replace(cohort, studies=cohort.studies.assign(site=sites)))
    assert (
        not found.offsets.loc[unseen].any()
        and 0 < found.offsets.loc[alone].abs().mean() < 1
        and found.level == "sealed"
    )


def test_predictions_do_not_depend_on_a_test_studys_site(data, wider, plain, tmp_path):
    assert wider.predictor(None).network.state_dict().keys() == plain.predictor(None).network.state_dict().keys()
    assert wider.offsets().abs().max(axis=None) > 0 and plain.offsets() is None
    expected = predict_studies(data, wider.path).predictions.values
    for at, maker in enumerate(["", "ANOTHER MAKER"]):
        copy = shutil.copytree(data / "test_series", tmp_path / str(at) / "test_series")
        pd.read_csv(data / "test.csv").assign(site=maker).to_csv(copy.parent / "test.csv", index=False)
        for file in copy.glob("*/*/*"):
            image = pydicom.dcmread(file)
            image.Manufacturer = image.ManufacturerModelName = image.InstitutionName = maker
            image.MagneticFieldStrength, image.ImagingFrequency = ("7", "297.2") if maker else ("", "")
            image.save_as(file)
        assert predict_studies(copy.parent, wider.path).predictions.values.equals(expected)


@pytest.mark.parametrize("original", ["fixed", "recursive"])
def test_rounds_mix_each_teacher_with_the_original_or_the_last_targets(fit, cohort, original):
    found = fit("distil.teacher=self", "distil.rounds=2", f"distil.original={original}")
    first, second, student = found.stages
    assert second.targets.value.to_numpy() == pytest.approx(
        (0.6 * first.targets.value + 0.4 * soft_labels(first, cohort)).to_numpy()
    )
    base = (first if original == "fixed" else second).targets.value
    assert student.targets.value.to_numpy() == pytest.approx(
        (0.6 * base + 0.4 * soft_labels(second, cohort)).to_numpy()
    )
    assert found.level == "sealed"


def test_held_out_labels_and_images_reach_no_stage(fit, cohort, split):
    held_out = pd.Index(split["study"][split["fold"] == 0])
    studies, expert, value = cohort.studies.copy(), cohort.expert.copy(), cohort.weak.targets.value.copy()
    studies.loc[held_out, "digest"], value.loc[held_out] = "unreadable", 1 - value.loc[held_out]
    expert.loc[expert.index.intersection(held_out)] = 1
    weak = replace(cohort.weak, targets=replace(cohort.weak.targets, value=value))
    everything = "distil.teacher=self", "distil.isotonic=true", "distil.tune_epochs=1", "sites.table=true"
    everything += "start.self_supervised_epochs=1", "soup.fits=2"
    one, other = fit(*everything), fit(*everything, cohort=replace(cohort, studies=studies, expert=expert, weak=weak))
    assert weights_hash(one.predictor.network) == weights_hash(other.predictor.network) and one.level == "sealed"


def test_a_teacher_may_speak_only_where_the_report_is_silent_and_never_over_an_expert(fit, cohort):
    teacher, student = fit("distil.teacher=self", "distil.cells=unmentioned", "data.experts=train").stages
    silent = (teacher.targets.state == "unmentioned") & cohort.expert.reindex_like(teacher.targets.value).isna()
    assert (student.targets.value != teacher.targets.value).equals(silent) and silent.any(axis=None)


def test_tuning_moves_only_the_teachers_heads_on_training_experts(fit, cohort, split):
    teacher, tuned, student = fit("distil.teacher=self", "distil.tune_epochs=2").stages
    before, after = teacher.model.network.state_dict(), tuned.model.network.state_dict()
    assert {key.split(".")[0] for key in before if not torch.equal(before[key], after[key])} == {"readouts"}
    assert set(tuned.targets.value.index) == set(cohort.expert.index) & set(split["study"][split["fold"] != 0])
    assert (
        grade(student.model.provenance, split[split["study"].isin(tuned.targets.value.index)], "study").level == "seen"
    )
    with pytest.raises(InputError, match="expert labels to tune on"):
        fit("distil.teacher=self", "distil.tune_epochs=1", cohort=replace(cohort, expert=cohort.expert[:0]))


def test_the_controls_train_no_teacher(fit):
    original = fit().targets.value
    smooth, longer = (
        fit("distil.teacher=self", "distil.rounds=2", f"distil.control={name}") for name in ("smoothing", "budget")
    )
    assert len(smooth.stages) == len(longer.stages) == 1 and (len(smooth.history), len(longer.history)) == (2, 6)
    assert smooth.targets.value.to_numpy() == pytest.approx((0.6 * original + 0.4 * original.mean()).to_numpy())
    assert longer.targets.value.equals(original)


def test_a_run_lends_each_fold_its_sealed_model_with_its_own_views(fit, wider):
    found, teacher = fit(f"distil.teacher={wider.path}", "distil.share=1"), wider.predictor(0).network
    expected = expit(teacher.logits(wider.cohort.views)).loc[found.targets.value.index]
    assert found.level == "sealed" and found.targets.value.to_numpy() == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize(
    "setting", ["distil.teacher={}/oof/predictions.csv", "distil.teacher={}/final", "start.run={}/final"]
)
def test_what_saw_the_validation_fold_is_flagged_unasked(fit, plain, cohort, split, setting):
    with pytest.warns(InputWarning, match="final-only: its grade is seen"):
        check_borrowing(cohort, recipe(setting.format(plain.path)), split)
    assert fit(setting.format(plain.path)).level == "seen"


def test_a_table_with_no_record_makes_an_unknown_student_and_ranks_are_refused(fit, plain, tmp_path):
    values = read_predictions(plain.path).values
    values[["ACL"]].to_csv(tmp_path / "theirs.csv")
    assert fit(f"distil.teacher={tmp_path / 'theirs.csv'}").level == "unknown"
    values.rank().to_csv(tmp_path / "theirs.csv")
    with pytest.raises(InputError, match="no targets"):
        fit(f"distil.teacher={tmp_path / 'theirs.csv'}")


def test_a_teacher_with_other_folds_stops_the_command_before_it_starts(cli, data, plain, tmp_path):
    settings = [
        part for setting in overrides(f"distil.teacher={plain.path}", "fold_seed=5") for part in ("--set", setting)
    ]
    shown = cli(
        "knee", "oof", data, "--out", tmp_path / "run", "--recipe", "knee-quick", "--folds", 2, *settings, fails=True
    )
    assert "has seen some of this fold" in shown and "folds.csv" in shown and not (tmp_path / "run").exists()


def test_a_teacher_with_other_findings_teaches_those_it_shares(fit, grader, data):
    with pytest.warns(InputWarning, match="no prediction for 11 findings"):
        found = fit(f"distil.teacher={grader.path}", "distil.tune_epochs=1")
    changed = (found.targets.value != fit().targets.value).any()
    assert list(changed.index[changed]) == ["Medial OA"] and found.level == "sealed"
    with pytest.raises(InputError, match="none of which is among ACL"):
        fit(f"distil.teacher={grader.path}", cohort=gather_cohort(data, recipe("data.findings=ACL")))


def test_outside_studies_supervise_their_findings_and_never_a_held_out_patient(fit, elsewhere, split):
    settings = f"outside.data={elsewhere}", "outside.weight=0.3", "sites.table=true"
    apart = fit(*settings, "outside.same_patients=false", "distil.teacher=self")
    weights = apart.targets.weight.where(apart.targets.mask, 0).filter(like="outside", axis=0)
    assert weights["Medial OA"].tolist() == pytest.approx([0.3] * 4) and not weights.drop(columns="Medial OA").any(
        axis=None
    )
    with pytest.warns(InputWarning, match="share a held-out patient"):
        together = fit(*settings)
    assert len(together.targets.value) < len(apart.targets.value) and apart.level == together.level == "sealed"
    with pytest.raises(InputError, match="'ACL' is not in both"):
        fit(*settings, "outside.findings=ACL")


def test_an_encoder_is_borrowed_from_other_labels_or_pretrained_on_unlabelled_studies(fit, grader):
    def encoder(found):
        return weights_hash(found.predictor.network.encoder)

    frozen = fit(f"start.run={grader.path}", "train.encoder_rate=0")
    assert encoder(frozen) == weights_hash(grader.predictor(None).network.encoder) and frozen.level == "sealed"
    with pytest.raises(InputError, match="differs from this recipe in findings"):
        fit(f"start.run={grader.path}", "start.parts=all")

    own = fit("start.self_supervised_epochs=1")
    more = fit("start.self_supervised_epochs=1", f"start.unlabelled={grader.run.data}")
    assert len({encoder(fit()), encoder(own), encoder(more)}) == 3 and more.level == "sealed"
    assert "self-supervised encoder" in [node["name"] for node in to_json(more.predictor.provenance)["nodes"].values()]


def test_a_soup_is_the_weighted_mean_of_fine_tunes_and_their_start(fit, plain):
    found = fit(f"start.run={plain.path}", "start.parts=all", "soup.fits=2", "soup.start_share=0.2")
    start, one, other = (
        model.network.project.weight for model in (plain.predictor(0), *(stage.model for stage in found.stages))
    )
    assert torch.allclose(found.predictor.network.project.weight, 0.2 * start + 0.4 * one + 0.4 * other, atol=1e-6)
    assert not torch.equal(one, other) and found.level == "sealed"


def test_a_soup_of_other_starts_or_architectures_is_refused(fit, plain, wider):
    joined = fit(f"soup.runs={plain.path}", "seed=1", "start.seed=0")
    assert len(joined.predictor.provenance.parents) == 2 and joined.level == "sealed"
    with pytest.raises(InputError, match="started from different weights"):
        fit(f"soup.runs={plain.path}", "seed=1")
    with pytest.raises(InputError, match=r"architectures differ in model\.pooling"):
        fit(f"soup.runs={plain.path}", "model.pooling=stacks")
    with pytest.raises(InputError, match=r"differ in views\.crop_mm"):
        soup([plain.predictor(0), wider.predictor(0)])


def test_a_fit_killed_in_its_student_resumes_without_training_the_teacher_again(fit, tmp_path, monkeypatch):
    settings, save, saved = ("distil.teacher=self", "sites.table=true"), training.TrainingState.save, []
    whole = fit(*settings)

    def dying(state, file):
        save(state, file)
        saved.append(file)
        if len(saved) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(training.TrainingState, "save", dying)
    with pytest.raises(KeyboardInterrupt):
        fit(*settings, checkpoints=tmp_path)
    resumed = fit(*settings, checkpoints=tmp_path)
    assert len(saved) == 4 and weights_hash(resumed.predictor.network) == weights_hash(whole.predictor.network)
    assert resumed.offsets.equals(whole.offsets)


def test_a_run_with_offsets_has_every_site_check(wider):
    titles = [str(check).split("\n")[0] for check in site_checks(wider)[1:]]
    expected = ["the site and headers alone", *["pooled and within site"] * 2, *["Reversal check"] * 2]
    assert all(words in title for words, title in zip(expected, titles, strict=True))


def test_metadata_alone_predicts_labels_that_follow_the_site(cohort, split):
    sites = pd.Series(np.where(split.groupby("fold").cumcount() % 2, "eager", "quiet"), split["study"])
    labels = pd.DataFrame({"ACL": sites == "eager"}).astype(float)
    studies = cohort.studies.assign(site=sites, scanner="", field_tesla=3.0, roles="")
    habit = replace(cohort, studies=studies, weak=replace(cohort.weak, reference=labels))
    found = metadata_auc(habit, split)
    assert found.macro == 1 and found.grade.level == "sealed"
    assert site_rates(habit)["ACL"].to_dict() == {"eager": 1, "quiet": 0}


def test_knee_predict_runs_a_blend_and_decodes_each_slice_once(cli, data, plain, wider, tmp_path, monkeypatch):
    (tmp_path / "tree.yaml").write_text("{mean: logit, of: [plain, wider], weights: [0.7, 0.3]}")
    options = "--tree", tmp_path / "tree.yaml", "--map-ranks", "field_tesla", 0, "--no-report"
    cli("blend", plain.path, wider.path, "--truth", plain.path, "--out", tmp_path / "blend", *options)
    assert read_composition(tmp_path / "blend").sources["wider"].hash == wider.run.hash

    decoded, decode = [], stacks.Stack._slice_at
    monkeypatch.setenv("CELLMRI_CACHE", str(tmp_path / "cache"))

    def counted(stack, k):
        decoded.extend([stack.slices[k].file] * (k not in (stack.kept or {})))
        return decode(stack, k)

    monkeypatch.setattr(stacks.Stack, "_slice_at", counted)
    cli("knee", "predict", data, "--model", tmp_path / "blend", "--out", tmp_path / "submission.csv")
    assert len(decoded) == len(set(decoded)) > 0
    one, other = (logit(predict_studies(data, run.path).predictions.values) for run in (plain, wider))
    found = read_predictions(tmp_path / "submission.csv")
    assert np.allclose(found.values, expit(0.7 * one + 0.3 * other)) and found.grade.held_out
    assert found.values.index.equals(one.index) and found.values.index.name == "StudyInstanceUID"

    moved = shutil.copytree(tmp_path / "blend", tmp_path / "deeper" / "blend")
    assert "no longer at" in cli("knee", "predict", data, "--model", moved, "--out", tmp_path / "none.csv", fails=True)


def test_moments_come_back_laid_out_like_their_weights(tmp_path):
    """A table made from a DataFrame is column-major, and fused AdamW ignores strides."""

    def stepped(steps, state_file):
        table = torch.nn.ParameterDict({"offsets": torch.nn.Parameter(torch.arange(12.0).reshape(3, 4).T)})
        state = training.TrainingState(torch.nn.ModuleDict({"table": table}), [table.values()], weight_decay=0)
        state.resume(state_file)
        for _ in range(steps):
            state.step((table["offsets"] ** 3).sum(), [0.1])
        state.save(state_file)
        return table["offsets"]

    stepped(2, tmp_path / "stopped")
    assert torch.equal(stepped(2, tmp_path / "stopped"), stepped(4, tmp_path / "whole"))
