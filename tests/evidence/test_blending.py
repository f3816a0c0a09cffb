from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import rankdata, zscore

from cellmri.base.errors import InputError, InputWarning
from cellmri.evidence.auc import macro_auc
from cellmri.evidence.bank import Cost, Member, cohort_of
from cellmri.evidence.blending import blend
from cellmri.evidence.corrections import Decoupling, PriorSubtraction, RankMapping
from cellmri.evidence.crossfit import cases_of
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.provenance import Exposure, Origin, Provenance
from cellmri.evidence.selection import Composition, Search, Searcher, Source
from cellmri.evidence.trees import Mean, evaluate, read_tree

pytestmark = pytest.mark.filterwarnings("ignore:This blend depends on the cohort")


def recorded(panel, name, skill=1.0, leaky=False):
    """A member with the record of two folds by patient."""
    cases, first = cases_of(panel.reference), np.arange(len(panel.ids)) < len(panel.ids) / 2
    parts = [
        (Provenance(name, (Exposure.to(cases if leaky else cases[~fold], "training", "toy", "reports"),)), cases[fold])
        for fold in (first, ~first)
    ]
    return Member(Predictions(panel.table(skill), name, Origin.of("patient", parts)))


@pytest.mark.parametrize(
    ("mean", "onto", "back"),
    [
        ("probability", lambda p: p, lambda mean: mean),
        ("logit", lambda p: logit(np.clip(p, 0.01, 0.99)), expit),
        ("standardised", lambda p: zscore(logit(np.clip(p, 0.01, 0.99))), expit),
        ("rank", lambda p: rankdata(p, axis=0) / len(p), lambda mean: mean),
    ],
)
def test_each_mean_follows_its_formula(panel, mean, onto, back):
    a, b = panel.table(3).round(1), panel.table()
    members = [Member(Predictions(a[::-1], "a")), Member(Predictions(logit(b).iloc[:, ::-1], "b"), "logit")]
    tree = Mean(mean, ("a", "b"), ({"acl": 0.8, "default": 0.3}, "rest"), clip=0.01)
    expected = back([0.8, 0.3] * onto(a.to_numpy()) + [0.2, 0.7] * onto(b.to_numpy()))
    assert evaluate(tree, cohort_of(members, panel.reference)).to_numpy() == pytest.approx(expected)


def test_direct_coefficients_reproduce_a_linear_tree_and_a_specialist_needs_one_column(panel):
    a, b, c = (panel.member(name) for name in "abc")
    specialist = Member(Predictions(c.predictions.values[["ACL"]], "c").declared())
    tree = Mean(
        "probability", (Mean("probability", ("a", "b"), (3, 1)), "a", "c"), ("rest", 0.2, {"ACL": 0.4, "default": 0})
    )
    shares = tree.coefficients(list(panel.labels))
    assert shares.to_numpy() == pytest.approx(np.array([[0.5, 0.8], [0.1, 0.2], [0.4, 0]]))
    expected = sum(member.predictions.values * shares.loc[member.name] for member in (a, b, c))
    assert blend([a, b, specialist], panel.reference, tree).predictions.values.to_numpy() == pytest.approx(
        expected.to_numpy()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{mean: probability, of: [a, {mean: rank, of: [a, b]}]}", "inner rank mean is on the rank scale"),
        ("{mean: logit, of: [a, certain]}", "exactly 0 or 1"),
        ("{mean: rank, of: [a, certian]}", "Did you mean 'certain'"),
        ("{mean: rank, of: [a, b], weights: [1]}", "2 parts has 1 weights"),
        ("{mean: rank, of: [a, b], weights: [1.5, rest]}", "exceed 1"),
        ("{mean: rank, of: [a, b], weights: [0, 0]}", "is zero"),
        ("{mean: rank, of: [a, b], weights: [-1, 2]}", "at weights > 0"),
        ("{mean: rank, of: [a, b], weights: [{ACL: 1}, 1]}", "no weight for Baker's"),
        ("{mean: rank, of: [a, b], weights: [{MCL: 1, default: 1}, 1]}", "'MCL', which is no finding"),
        ("{mean: rank, of: [a, {mean: rank, of: [b], weight: 1}]}", "at of > 1 > weight"),
        ("{mean: median, of: [a]}", "at mean"),
        ("mean: [", "cannot be read as YAML"),
        ("", "at the top"),
    ],
)
def test_a_bad_tree_names_its_fault(panel, tmp_path, text, message):
    (tmp_path / "tree.yaml").write_text(text)
    members = [panel.member("a"), panel.member("b"), Member(Predictions(panel.table().round(), "certain"))]
    with pytest.raises(InputError, match=message):
        blend(members, panel.reference, read_tree(tmp_path / "tree.yaml"))


def test_the_search_removes_its_own_start_when_others_make_it_redundant(panel_of):
    panel = panel_of(600)
    signal, error = panel.labels - 0.5, panel.rng.normal(size=panel.labels.shape)
    tables = {"best alone": panel.table(1.6), "plus": expit(signal + error), "minus": expit(signal - error)}
    members = [Member(Predictions(table, name)) for name, table in tables.items()]
    searcher = Searcher(members, panel.reference.labels, Search("logit"))
    assert searcher.best(panel.reference.labels, alone=True).of == ("best alone",)
    assert set(searcher.best(panel.reference.labels).of) == {"plus", "minus"}


def test_weights_by_finding_use_specialists_within_the_budget(panel):
    members = [
        panel.member("ligaments", [3, 0], cost=Cost(1, "a", 2)),
        panel.member("cysts", [0, 3], cost=Cost(1, "a", 2)),
    ]
    roomy = blend(members, panel.reference, Search(per_finding=True, budget=4)).composition
    assert np.diag(roomy.coefficients.loc[["ligaments", "cysts"]]).min() > 0.7 and roomy.seconds == 4
    tight = blend(members, panel.reference, Search(per_finding=True, budget=3.5))
    assert {fit.seconds for fit in (tight.composition, *tight.by_fold.values())} == {3}
    with pytest.raises(InputError, match="the cheapest takes 3 s"):
        blend(members, panel.reference, Search(budget=1))
    with pytest.raises(InputError, match="free has none"):
        blend([*members, panel.member("free")], panel.reference, Search(budget=9))


def test_on_noise_the_nested_score_is_chance_and_the_in_sample_score_is_not(panel_of):
    tables = []
    for panel in (panel_of(120, seed=seed) for seed in range(6)):
        tables.append(blend([panel.member(str(at), 0) for at in range(15)], panel.reference).scores.table["auc"])
    mean = pd.concat(tables, axis=1).mean(axis=1)
    assert abs(mean["nested"] - 0.5) < 0.04 and mean["in-sample"] > 0.58


def test_no_label_of_a_fold_reaches_its_own_predictions(panel):
    members = [panel.member(name) for name in "abcd"]
    steps = [Decoupling(("ACL", "Baker's")), RankMapping("site"), PriorSubtraction(("site",))]

    def blended(labels):
        reference = replace(panel.reference, labels=labels)
        return blend(members, reference, Search(per_finding=True), corrections=steps, reports=reference)

    first = blended(panel.labels)
    inside = first.folds == 0
    second = blended(panel.labels.mask(inside, 1 - panel.labels, axis=0))
    assert first.by_fold[0] == second.by_fold[0] and first.predictions.values[inside].equals(
        second.predictions.values[inside]
    )
    assert first.composition != second.composition and first.predictions.grade.held_out


def test_grades_follow_members_into_the_blend(panel):
    a, b, leaky = recorded(panel, "a"), recorded(panel, "b"), recorded(panel, "leaky", 4, leaky=True)
    clean = blend([a, b, leaky], panel.reference)
    assert str(clean.predictions.grade).startswith("cross-fitted by patient") and len(clean.by_fold) == 2
    assert "leaky" not in clean.composition.sources and "Left out as final-only: leaky" in str(clean)
    assert blend([a, b], panel.reference, Mean("rank", ("a", "b"))).predictions.grade.level == "sealed"
    for tainted in (
        blend([a, leaky], panel.reference, final_only=True),
        blend([a, leaky], panel.reference, Mean("rank", ("a", "leaky"))),
    ):
        assert tainted.predictions.grade.level == "seen" and tainted.verdict.outcome == "invalid"


def test_a_copy_does_not_launder_a_leak(panel):
    leaky = recorded(panel, "leaky", 4, leaky=True)
    copy = Member(Predictions(leaky.predictions.values, "copy").declared())
    assert list(blend([copy, leaky, recorded(panel, "a")], panel.reference).composition.sources) == ["a"]


def test_folds_that_divide_a_patient_are_not_called_held_out_by_patient(panel):
    folds = pd.Series(np.arange(200) % 2, panel.ids)
    found = blend([Member(Predictions(panel.table(), name).declared(folds)) for name in "ab"], panel.reference)
    assert found.predictions.grade.level == "seen" and "divide 100 of 100 groups" in str(found)


def test_rank_mapping_equalises_groups_and_treats_a_missing_tag_as_one(panel):
    sites, scores = panel.metadata["site"], panel.table()
    scores[sites == ""] **= 4
    for transductive in (False, True):
        mapped = RankMapping("site", 1, transductive).fit(scores, panel.reference).apply(scores, panel.metadata)
        assert (
            np.ptp(mapped["ACL"].groupby(sites).median()) < 0.01 < 0.3 < np.ptp(scores["ACL"].groupby(sites).median())
        )
    partial = RankMapping("site", 0.35).fit(scores, panel.reference)
    assert partial.apply(scores, panel.metadata).groupby(sites).rank().equals(scores.groupby(sites).rank())
    with pytest.warns(InputWarning, match=r"1 group \(east\)"):
        assert partial.apply(scores, panel.metadata.assign(site="east")).equals(scores)
    with pytest.raises(InputError, match="no metadata column 'site'"):
        partial.apply(scores, pd.DataFrame())


def test_only_the_transductive_mapping_depends_on_the_cohort(panel):
    scores = panel.table()
    for transductive in (False, True):
        mapping = RankMapping("site", 0.5, transductive).fit(scores, panel.reference)
        assert (
            mapping.apply(scores[:90], panel.metadata).equals(mapping.apply(scores, panel.metadata)[:90])
            != transductive
        )


def test_a_prior_is_subtracted_only_when_its_sign_check_passes(panel):
    north = (panel.metadata["site"] == "north").astype(float)
    habit = replace(panel.reference, labels=panel.labels.clip(lower=north, axis=0))
    scores, prior = expit(logit(panel.table(2)).add(2 * north, axis=0)), PriorSubtraction(("site",), 0.3)
    passed, failed = (prior.fit(scores, reference, habit) for reference in (panel.reference, habit))
    assert macro_auc(passed.apply(scores, panel.metadata), panel.labels) > macro_auc(scores, panel.labels) + 0.02
    assert "failed" in str(failed) and failed.apply(scores, panel.metadata).rank().equals(scores.rank())


def test_decoupling_at_one_half_removes_the_correlation_and_touches_nothing_else(panel_of):
    panel = panel_of(findings=("medial", "lateral", "other"))
    logits = logit(panel.table())
    scores = expit(logits.assign(lateral=logits["lateral"] + 0.5 * logits["medial"]))
    apart = Decoupling(("Medial", "Lateral"), 0.5).fit(scores, panel.reference).apply(scores, panel.metadata)
    assert abs(logit(apart).corr().iloc[0, 1]) < 0.05 < 0.3 < logit(scores).corr().iloc[0, 1]
    assert apart["other"].equals(scores["other"])


def test_new_tables_must_match_their_members(panel):
    composition = Composition(Mean("rank", ("a", "b")), tuple(panel.labels), dict.fromkeys("ab", Source("probability")))
    a, b = panel.table(), panel.table()
    for tables, message in [
        ({"a": a}, r"1 member \(b\)"),
        ({"a": a[2:], "b": b}, r"a lacks 2 ids \(0000, 0001\)"),
        ({"a": a, "b": logit(b)}, "b was blended on the probability scale"),
        ({"a": a, "b": b.rank(pct=True)}, "b was blended on the probability scale"),
        ({"a": a[:1], "b": b[:1]}, "cannot predict one alone"),
    ]:
        with pytest.raises(InputError, match=message):
            composition.apply(tables)
