"""Verdicts under ordinary mistakes: seed noise, choosing, inverted columns and readers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import t

import cellmri
from cellmri.base.errors import InputError
from cellmri.evidence.comparison import Arm, differences, judge_arms
from cellmri.evidence.ledger import Experiment, open_experiment
from cellmri.evidence.mistakes import mistakes
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.provenance import Grade
from cellmri.evidence.readers import matched_sensitivity
from cellmri.evidence.scores import compare_predictions

PATIENTS, FOLD = pd.Series(range(100), name="patient"), np.arange(100) % 5
ACTIONS = {"better": "Adopt", "worse": "Drop", "unresolved": "Wait", "invalid": "Rerun"}


def mean_of(*runs, folds=FOLD, **options):
    scores = [lambda counts, run=run: counts @ run / counts.sum(axis=1) for run in runs]
    return Arm("arm", Grade("sealed", "patient"), scores, folds=folds, **options)


def plan(name):
    open_experiment(Experiment(name, "b", "c", "k", "e", "p", ACTIONS))


def test_the_interval_from_folds_is_students_on_the_folds_means():
    gains = np.array([0.10, 0.02, -0.03, 0.08, 0.05])
    (found,) = differences(mean_of(np.zeros(100)), mean_of(gains[FOLD]), PATIENTS, resamples=500)
    expected = t.interval(0.95, 4, gains.mean(), gains.std(ddof=1) / np.sqrt(5))
    assert (found.low, found.high) == pytest.approx(expected, abs=2e-4) and found.by_training


def test_folds_that_agree_do_not_narrow_what_the_cases_allow():
    gains = 0.01 + np.repeat([-1.0, 1.0], 50)
    bare, folded = (
        differences(mean_of(0 * gains, folds=f), mean_of(gains, folds=f), PATIENTS)[0] for f in (None, FOLD)
    )
    assert bare == folded and folded.low < -0.15


@pytest.mark.parametrize(("seeds", "other_folds"), [((1, 1), False), ((1, 1), True), ((3, 3), False), ((1, 3), False)])
def test_one_recipe_trained_twice_is_seldom_better(seeds, other_folds):
    rng, wrong = np.random.default_rng(0), []

    def trained(count, fold):
        return mean_of(*(rng.normal(0, 0.05, 5)[fold] + rng.normal(0, 0.05, 100) for _ in range(count)), folds=fold)

    for _ in range(200):
        a, b = trained(seeds[0], FOLD), trained(seeds[1], rng.permutation(FOLD) if other_folds else FOLD)
        bare = (replace(arm, scores=[lambda counts, arm=arm: arm(counts)], folds=None) for arm in (a, b))
        found = differences(a, b, PATIENTS, resamples=100) + differences(*bare, PATIENTS, resamples=100)
        wrong.append([one.low > 0 or one.high < 0 for one in found])
    ours, cases_only = np.mean(wrong, axis=0)
    assert ours <= 0.07 and cases_only > 0.3


def test_the_verdict_says_which_noise_it_covers():
    one, three, bare = mean_of(FOLD), mean_of(FOLD, FOLD, FOLD), mean_of(FOLD, folds=None)
    assert "models of 5 folds on each side" in judge_arms(one, one, PATIENTS).notes[0]
    assert "5 folds (A) and 3 seeds (B)" in judge_arms(one, three, PATIENTS).notes[0]
    assert "these predictions, not of the recipes" in judge_arms(bare, bare, PATIENTS).notes[0]
    assert "Of A it speaks as predictions" in judge_arms(bare, one, PATIENTS).notes[0]
    assert "speaks" not in judge_arms(replace(bare, trained=False), one, PATIENTS).notes[0]


def test_unresolved_says_what_could_have_been_shown_and_what_would_be_needed():
    gains = 0.1 + np.repeat([-1.0, 1.0], 50)
    verdict = judge_arms(mean_of(0 * gains, folds=None), mean_of(gains, folds=None), PATIENTS)
    assert verdict.difference.detectable == pytest.approx(2.83 * 0.1005, rel=0.03)
    needed = int(verdict.reason.split("would need about ")[1].split()[0])
    assert verdict.outcome == "unresolved" and needed == pytest.approx(810, rel=0.06)


def test_a_fold_column_brings_training_noise_even_if_one_fold_holds_a_rare_finding(panel):
    fold = pd.Series(np.arange(200) // 40, panel.ids)
    labels = panel.labels.assign(ACL=(np.arange(200) < 6).astype(int))
    old = panel.table(0.2)
    new = (old + labels.mul(fold == 1, axis=0) * 5 + labels.mul(fold == 2, axis=0)).assign(ACL=old["ACL"])
    assert cellmri.compare(old, new, labels, held_out=True).outcome == "better"
    verdict = cellmri.compare(old.assign(fold=fold), new.assign(fold=fold), labels, held_out=True)
    assert verdict.outcome == "unresolved" and np.isfinite(verdict.difference.low) and "--seeds" in verdict.reason


def test_choosing_is_paid_for_alike_at_once_in_turn_and_again(panel, tmp_path, monkeypatch):
    base, *tried = (Predictions(panel.table()).declared() for _ in range(5))
    at_once = cellmri.compare(base, tried, panel.reference)
    assert at_once.to_frame()["candidates"].tolist() == [4] * 4 and "simultaneous" in str(at_once)
    assert compare_predictions(base, tried[0], panel.reference).difference == at_once[0].difference

    monkeypatch.setenv("CELLMRI_LEDGER", str(tmp_path / "fresh"))
    first, again = (compare_predictions(base, tried[0], panel.reference) for _ in range(2))
    assert first == again and first.difference.candidates == 1
    assert first.difference.high - first.difference.low < 0.85 * (
        at_once[0].difference.high - at_once[0].difference.low
    )
    for table in tried[1:3]:
        cellmri.auc(table, panel.reference)
    assert compare_predictions(base, tried[3], panel.reference).difference == at_once[3].difference


def test_only_a_plan_written_beforehand_excuses_earlier_looks(panel):
    base, early, other, fresh, scored, rival = (Predictions(panel.table()).declared() for _ in range(6))

    def price(candidate, experiment=None):
        return cellmri.compare(base, candidate, panel.reference, experiment=experiment).difference.candidates

    assert [price(early), price(other)] == [1, 2]
    for name in ("late", "timely", "either"):
        plan(name)
    assert price(early, "late") == 2
    assert price(fresh, "timely") == price(fresh) == 1
    for table in (scored, rival):
        cellmri.auc(table, panel.reference)
    assert price(scored, "either") == 3 and price(rival) == 5
    plan("several")
    with pytest.raises(InputError, match="closed by one verdict"):
        cellmri.compare(base, [early, other], panel.reference, experiment="several")


def test_with_no_baseline_the_best_held_out_table_is_met_and_all_pairs_are_paid_for(panel):
    skills = {"poor": 0.1, "good": 2, "fair": 1.9}
    tables = {name: Predictions(panel.table(skill)).declared() for name, skill in skills.items()}
    found = cellmri.compare(tables | {"leaky": panel.table(9)}, truth=panel.reference).to_frame().set_index("candidate")
    assert found["candidates"].eq(6).all() and found["baseline"].isin(["good", "fair"]).all()
    assert found.loc[["poor", "leaky"], "verdict"].tolist() == ["worse", "invalid"]


def test_two_lists_are_seeds(panel):
    old, new = ([panel.table(skill) for _ in range(3)] for skill in (0.5, 2))
    verdict = cellmri.compare(old, new, panel.labels, held_out=True)
    assert verdict.outcome == "better" and "3 seeds on each side" in str(verdict) and verdict.difference.candidates == 1
    assert verdict.difference.b == pytest.approx(np.mean([cellmri.auc(table, panel.labels).macro for table in new]))


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda table: table.assign(ACL=1 - table["ACL"]), "probably inverted"),
        (lambda table: table.rename(columns={"ACL": "Baker's", "Baker's": "ACL"}), "look swapped"),
    ],
)
def test_an_inverted_or_swapped_column_is_named_and_decides_nothing(panel, spoil, said):
    good, other = panel.table(2), panel.table(2)
    assert said in str(cellmri.auc(spoil(good), panel.labels)) and said in str(cellmri.auc(good, spoil(panel.labels)))
    for verdict in (
        cellmri.compare(spoil(good), other, panel.labels, held_out=True),
        cellmri.compare(good, other, spoil(panel.labels), held_out=True),
    ):
        assert verdict.outcome == "invalid" and said in verdict.reason and "ACL" in verdict.reason


def test_models_that_know_nothing_and_findings_that_go_together_are_not_accused(panel_of):
    panel = panel_of(58, list("abcdefghijkl"))
    assert sum(bool(mistakes(Predictions(panel.table(0)), panel.reference)) for _ in range(30)) == 0
    panel = panel_of(2000)
    severity = pd.Series(panel.rng.normal(size=2000), panel.ids)
    grades = pd.DataFrame({"ACL": severity > 0, "Baker's": severity > 1})
    scores = grades.apply(lambda _: severity + panel.rng.normal(size=2000))
    assert not mistakes(Predictions(scores), replace(panel.reference, labels=grades))


def test_a_reader_on_the_models_curve_is_not_beaten_and_one_below_it_is(panel_of, panel):
    panel = panel_of(600)
    model, peer, weak = panel.table(1.8), panel.table(1.8).round(), panel.table(0.6).round()
    assert cellmri.auc(model, panel.labels).macro > cellmri.auc(peer, panel.labels).macro + 0.05
    assert "one operating point" in str(cellmri.auc(peer, panel.labels))
    pairs = [(model.round(), model), (peer, model), (weak, model), (model, weak), (weak, peer)]
    verdicts = [cellmri.compare(a, b, panel.labels, held_out=True) for a, b in pairs]
    assert [verdict.outcome for verdict in verdicts] == ["unresolved", "unresolved", "better", "worse", "better"]
    assert verdicts[0].difference.delta == 0 and verdicts[-1].metric == "macro balanced accuracy"


def test_matched_sensitivity_shares_the_last_calls_among_ties(panel):
    labels = pd.DataFrame({"tear": [1, 1, 0, 1, 0, np.nan], "none": 0.0})
    scores, calls = (labels.assign(tear=column) for column in ([9, 5, 5, 1, 0, 9], [1, 0, 0, 0, 1, 1]))
    statistic = matched_sensitivity(Predictions(scores), Predictions(calls), type(panel.reference)(labels))
    assert statistic(np.ones((1, 6)))[0] == pytest.approx([1.5 / 3, np.nan, 1.5 / 3], nan_ok=True)


def test_the_short_api_takes_frames_series_and_arrays_alike(panel):
    table, labels = panel.table(), panel.labels
    expected = cellmri.auc(table, labels).table["auc"]
    as_columns = cellmri.auc(table[::-1].reset_index(), labels.join(panel.patients).reset_index())
    assert as_columns.table["auc"].equals(expected) and as_columns.reference.grouping.nunique() == 100
    plain = table.reset_index(drop=True).sample(frac=1, random_state=0), labels.reset_index(drop=True)
    for pred, truth in (plain, (table.to_numpy(), labels.to_numpy())):
        assert cellmri.auc(pred, truth).macro == pytest.approx(expected["macro"])
    for pred in (table["ACL"][::-1].rename("score"), table["ACL"].to_numpy()):
        assert cellmri.auc(pred, labels["ACL"]).macro == pytest.approx(expected["ACL"])
    blended = cellmri.blend({"a": table, "b": expit(table)}, labels, held_out=True)
    assert "nested" in set(blended.to_frame()["score"]) and "duplicate" in blended._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: cellmri.auc(3, table), "must be a path, a DataFrame"),
        (lambda table: cellmri.auc(table, {"a": 1}), "The truth must be a path"),
        (lambda table: cellmri.auc(table.to_numpy(), table), "with no ids"),
        (lambda table: cellmri.compare(table, table), "hold no labels"),
        (lambda table: cellmri.compare(table, truth=table), "It takes two"),
        (lambda table: cellmri.auc(table, table, report="page.pdf"), "End its name in .html"),
    ],
)
def test_a_wrong_argument_is_named(panel, call, message):
    with pytest.raises(InputError, match=message):
        call(panel.labels)


def test_an_experiment_is_closed_once(panel):
    plan("once")
    tables = panel.table(), panel.table(), panel.labels
    assert str(cellmri.compare(*tables, experiment="once")).endswith("Verdict: invalid\nNext, as planned: Rerun")
    with pytest.raises(InputError, match="was closed as invalid"):
        cellmri.compare(*tables, experiment="once")
