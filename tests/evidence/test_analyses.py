from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, spearmanr
from sklearn.metrics import roc_auc_score

from cellmri.app.kaggle.submissions import constant_probe, inverted_probe
from cellmri.base.errors import InputError
from cellmri.evidence.auc import macro_auc, soft_auc
from cellmri.evidence.bank import Member
from cellmri.evidence.pairs import contribution
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.reference import Reference
from cellmri.evidence.repeats import half_splits, interaction, leave_one_out, rank_agreement, seed_difference
from cellmri.evidence.scores import tags
from cellmri.evidence.sites import site_pairs, within_site_auc
from cellmri.evidence.thresholds import operating_points


@given(
    st.lists(st.tuples(st.sampled_from([0, 0.3, 1]), st.integers(0, 4), st.sampled_from(["a", "b", ""])), min_size=1)
)
def test_the_site_decomposition_adds_up_with_ties_and_soft_labels(rows):
    cases = pd.DataFrame([*rows, (1, 2, "a"), (0, 2, "b"), (np.nan, 1, "c")], columns=["tear", "score", "site"])
    model = Predictions(cases[["score"]].set_axis(["tear"], axis=1))
    parts = site_pairs(model, Reference(cases[["tear"]], metadata=cases[["site"]])).table
    assert parts["share"] @ parts["auc"] == pytest.approx(soft_auc(cases["tear"], cases["score"]), abs=1e-12)


def test_within_site_auc_equals_scikit_learn_site_by_site(panel):
    table, labels = panel.table().round(1), panel.labels["ACL"]
    by_site = [
        (roc_auc_score(part, table["ACL"][part.index]), part.sum() * (1 - part).sum())
        for _, part in labels.groupby(panel.metadata["site"])
    ]
    aucs, pairs = np.transpose(by_site)
    found = within_site_auc(Predictions(table), panel.reference).table.loc["ACL"]
    assert found[["within", "within_equal"]].tolist() == pytest.approx([np.average(aucs, weights=pairs), aucs.mean()])
    assert found["pooled"] == pytest.approx(
        found["share_within"] * found["within"] + (1 - found["share_within"]) * found["across"]
    )


def test_sites_of_one_case_and_findings_of_one_class_are_undefined(panel):
    reference = replace(
        panel.reference, labels=panel.labels.assign(ACL=0), metadata=pd.DataFrame({"site": panel.ids}, panel.ids)
    )
    found = within_site_auc(Predictions(panel.table()), reference)
    assert found.table["within"].isna().all() and found.table.loc["ACL"].isna().all() and "undefined" in str(found)


def test_tags_join_spellings_of_a_number_and_of_nothing():
    found = tags(pd.Series(["3", "3.0", "1,5", "1.50", "", None, "N/A", "007", "10.0", "Zürich", "ZU\u0308RICH."]))
    assert found.tolist() == ["3", "3", "1.5", "1.5", *["(missing)"] * 3, "007", "10", "zürich", "zürich"]


@given(st.lists(st.floats(0, 1), min_size=2, max_size=14))
def test_probes_stay_within_their_rounding_bound(aucs):
    count, base = len(aucs), round(np.mean(aucs), 3)
    constant = constant_probe(round((aucs[0] + (count - 1) / 2) / count, 3), findings=count)
    inverted = inverted_probe(base, round(np.mean([1 - aucs[0], *aucs[1:]]), 3), findings=count)
    for probe in (constant, inverted):
        assert abs(probe.auc - aucs[0]) <= probe.rounding + 1e-12 and probe.rounding == pytest.approx(count / 2000)


def test_an_impossible_probe_is_refused():
    with pytest.raises(InputError, match="imply an AUC"):
        constant_probe(0.9)


def test_a_threshold_is_chosen_without_its_fold(panel):
    """Each fold alone is perfectly separable, but at a threshold that is useless in the other."""
    folds = pd.Series(np.arange(200) // 100, panel.ids)
    model = Predictions(panel.labels.add(10 * folds, axis=0)).declared(folds)
    found = operating_points(model, replace(panel.reference, groups=None)).table.loc["ACL"]
    positives = panel.labels["ACL"].groupby(folds).sum()
    assert found.loc["sensitivity", ["right", "of"]].tolist() == [positives[1], positives.sum()]
    assert found.loc["ppv", ["right", "of"]].tolist() == [positives[1], 100]
    for _, row in found.iterrows():
        assert row[["low", "high"]].tolist() == pytest.approx(
            binomtest(int(row["right"]), int(row["of"])).proportion_ci()
        )


def test_copied_knees_do_not_narrow_the_interval_of_a_sensitivity(panel):
    def twice(table):
        return table.iloc[np.arange(200) // 2 * 2].set_axis(panel.ids)

    found = operating_points(Predictions(twice(panel.table())), replace(panel.reference, labels=twice(panel.labels)))
    row = found.table.loc[("ACL", "sensitivity")]
    assert row[["low", "high"]].tolist() == pytest.approx(
        binomtest(int(row["right"] / 2), int(row["of"] / 2)).proportion_ci()
    )


def test_one_positive_gives_no_operating_point_and_bad_rules_are_refused(panel):
    model, rare = (
        Predictions(panel.table()),
        replace(panel.reference, labels=panel.labels.assign(ACL=np.arange(200) < 1)),
    )
    found = operating_points(model, rare, "specificity=0.9")
    assert found.table.loc["ACL", "estimate"].isna().all() and "1 finding (ACL)" in found.notes[-1]
    assert found.table.loc[("Baker's", "specificity"), "estimate"] == pytest.approx(0.9, abs=0.04)
    with pytest.raises(InputError, match="not a threshold rule"):
        operating_points(model, rare, "sensitivity=90")


def test_seed_and_case_variance_are_kept_apart(panel):
    control, candidates = Predictions(panel.table()), [Predictions(panel.table(skill)) for skill in (0.5, 1, 2)]
    gains = [macro_auc(model.values, panel.labels) - macro_auc(control.values, panel.labels) for model in candidates]
    found = seed_difference([control] * 3, candidates, panel.reference).table.loc["macro"]
    assert found[["estimate", "seed_sd"]].tolist() == pytest.approx([np.mean(gains), np.std(gains, ddof=1)])
    assert found["low_all"] < found["low"] < found["high"] < found["high_all"]

    one, copies = (
        seed_difference([control] * k, candidates[:1] * k, panel.reference).table.loc["macro"] for k in (1, 3)
    )
    assert np.isnan(one["seed_sd"]) and copies["seed_sd"] == pytest.approx(0)
    assert (
        copies["case_sd"] == pytest.approx(one["case_sd"]) == pytest.approx((one["high"] - one["low"]) / 3.96, rel=0.1)
    )
    with pytest.raises(InputError, match="They have 1, 3"):
        seed_difference(control, candidates, panel.reference)


def test_the_interaction_is_the_difference_of_differences(panel):
    cells = {
        name: Predictions(panel.table(skill))
        for name, skill in {"neither": 0, "first": 1, "second": 0.5, "both": 3}.items()
    }
    s00, s10, s01, s11 = (macro_auc(model.values, panel.labels) for model in cells.values())
    assert interaction(**cells, reference=panel.reference).table.loc["macro", "estimate"] == pytest.approx(
        (s11 - s10) - (s01 - s00)
    )


def test_leaving_out_a_patient_equals_scoring_without_them(panel):
    a, b = Predictions(panel.table(0.3)), Predictions(panel.table(2))
    others = panel.labels[panel.patients != "p042"]
    found = leave_one_out(a, b, panel.reference)
    assert found.table.loc["p042", "delta"] == pytest.approx(macro_auc(b.values, others) - macro_auc(a.values, others))
    assert len(found.table) == 100 and "never changes" in found.notes[0]
    assert "in 100% of" in half_splits(a, b, panel.reference).notes[0]


def test_rank_agreement_equals_scipy(panel, panel_of):
    models = [Predictions(panel.table(skill), str(skill)) for skill in np.linspace(0, 1, 6)]
    found = rank_agreement(models, {"one": panel.reference, "other": panel_of(seed=1).reference})
    assert f"Spearman {spearmanr(found.table)[0]:+.2f}" in found.notes[0]


def test_the_pairs_of_the_worked_example_are_named():
    def member(name, scores):
        return Member(Predictions(pd.DataFrame({"tear": scores}, list("abcd")), name))

    truth = Reference(pd.DataFrame({"tear": [1, 1, 0, 0]}, list("abcd")))
    good = contribution(member("base", [0.9, 0.4, 0.6, 0.1]), member("new", [0.5, 0.9, 0.1, 0.6]), truth)
    bad = contribution(member("base", [0.9, 0.4, 0.8, 0.1]), member("new", [0.4, 0.9, 0.8, 0.1]), truth)
    assert good.examples[["change", "positive", "negative"]].to_numpy().tolist() == [["repaired", "b", "c"]]
    assert bad.examples[["change", "positive", "negative"]].to_numpy().tolist() == [["broken", "a", "c"]]
    assert good.curve["delta"][[0, 0.5, 1]].tolist() == [0, 0.25, 0] and bad.curve["delta"][0.5] == -0.25


def test_repaired_minus_broken_is_the_change_with_ties_masks_and_soft_labels(panel):
    labels = panel.labels.replace(0, 0.25).mask(panel.rng.random((200, 2)) < 0.2)
    base, new = (Member(Predictions(panel.table().round(1), name)) for name in "ab")
    table = contribution(base, new, Reference(labels), mean="rank").summary.table.drop(index="macro")
    assert ((table["repaired"] - table["broken"]) / table["pairs"]).to_numpy() == pytest.approx(
        table["delta"], abs=1e-4
    )


def test_every_analysis_names_its_reference_grade_and_looks(panel):
    a, b, reference = panel.member("a"), panel.member("<b>"), panel.reference
    one, other = a.predictions, b.predictions
    for found in (
        within_site_auc(other, reference),
        operating_points(other, reference),
        seed_difference(one, other, reference),
        leave_one_out(one, other, reference),
        rank_agreement([one, other], {"panel": reference}),
        contribution(a, b, reference).summary,
    ):
        assert all(part in str(found) for part in ("(expert labels)", "Grade: declared", "has been consulted"))
        assert "<b>" not in found._repr_html_() and repr(found) == str(found)
