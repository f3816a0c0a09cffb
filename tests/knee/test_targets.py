"""From readings to targets: states, mixing, calibration, other people's tables, and the way through training."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit

from cellmri.base.errors import InputError, InputWarning
from cellmri.evidence.folds import assign_folds
from cellmri.evidence.provenance import grade
from cellmri.knee.analysis.students import MatchedStudents
from cellmri.knee.diagnostics import target_quality
from cellmri.knee.labels.calibration import fit_calibration
from cellmri.knee.labels.targets import Instruction, StateMap, Targets
from cellmri.knee.phantom import write_phantom
from cellmri.knee.reports.readings import load_readings, wide
from cellmri.knee.runs import KneeRun
from cellmri.knee.supervision import TargetSettings, fold_targets, held_out_targets, import_targets, weak_labels

THREE = Path(__file__).with_name("three_findings.yaml")
NAMES = ["PCL", "Patellar tendinopathy", "Loose body"]
METHODS = ["temperature", "prevalence", "groups", "isotonic"]
REPORTS = {
    "Complete tear of the PCL. Severe patellar tendinosis. A 12 mm loose body.": "positive positive positive",
    "Grade I sprain of the PCL. Mild patellar tendinopathy. A 2 mm loose body.": "mild mild mild",
    "Indication: loose body?\nFindings: The PCL is intact. No patellar tendinopathy.": "negative negative unmentioned",
    "HKB-Ruptur. Kein Patellaspitzensyndrom. Fraglicher freier Gelenkkörper.": "positive negative uncertain",
    "Arka çapraz bağ sağlamdır. Serbest cisim izlenmedi.": "negative failed negative",
    "No loose body, PCL tear or patellar tendinitis.": "negative negative negative",
}


def simulated(seed, studies=60):
    rng = np.random.default_rng(seed)
    ids = [f"s{number}" for number in range(studies)]
    value = pd.DataFrame(rng.uniform(0.01, 0.99, (studies, 2)), ids, ["ACL", "MCL"])
    state = value.map(lambda q: "positive" if q > 0.6 else "mild" if q > 0.3 else "negative")
    expert = (value**2 > rng.random(value.shape)).astype(float).mask(rng.random(value.shape) < 0.4)
    return replace(Targets.of(value), state=state), expert


def test_each_state_has_its_own_value_mask_and_weight():
    reports = pd.Series({"a": "Small effusion.", "b": "ACL intact.", "c": "Kolano bez zmian, więzadła prawidłowe."})
    states = StateMap(
        mild=Instruction(0.33, weight=2), unmentioned=Instruction(0.05, weight=0.5), rarely_reported=("ACL",)
    )
    with pytest.warns(InputWarning, match=r"failed for 1 report \(c\)"):
        targets = weak_labels(TargetSettings(states=states), findings=["Effusion", "ACL"], reports=reports).targets
    assert targets.value["Effusion"][:2].tolist() == [0.33, 0.05] and targets.weight["Effusion"][:2].tolist() == [
        2,
        0.5,
    ]
    assert targets.mask.to_numpy().tolist() == [[True, False], [True, True], [False, False]]


def test_sources_mix_by_finding_and_corrections_touch_only_their_cells(tmp_path):
    (tmp_path / "one.csv").write_text("id,ACL,MCL\na,0.2,0.2\nb,0.2,\n")
    (tmp_path / "two.csv").write_text("id,mcl,acl\nb,0.9,0.6\na,0.6,0.6\n")
    (tmp_path / "fix.csv").write_text("id,ACL,MCL\nb,1,\n")
    tables, chosen = [tmp_path / "one.csv", tmp_path / "two.csv"], TargetSettings(shares=("1:1", "MCL 1:3"))
    weak = weak_labels(chosen, findings=["ACL", "MCL"], tables=tables, corrections=[tmp_path / "fix.csv"])
    assert np.allclose(weak.targets.labels, [[0.4, 0.5], [1, 0.9]])
    with pytest.raises(InputError, match="one number for each source"):
        weak_labels(TargetSettings(shares=("1",)), findings=["ACL"], tables=tables)


def test_an_imported_table_loses_no_column_in_silence(tmp_path):
    def imported(text):
        (tmp_path / "theirs.csv").write_text(text)
        return import_targets(tmp_path / "theirs.csv", ["ACL", "MCL"]).labels

    assert imported("mcl,StudyInstanceUID,ACL\n,007,0.9\n").loc["007", "ACL"] == 0.9
    assert imported("study,finding,state,probability\na,ACL,mild,0.2\nb,acl,mild,0.3\n")["ACL"].tolist() == [0.2, 0.3]
    with pytest.raises(InputError, match="row 2"):
        imported("id,ACL,MCL\na,#DIV/0!,1\nb,1,0\n")
    with pytest.warns(InputWarning, match="nothing for ACL"):
        imported("study,finding,state,probability\na,ACL.,mild,0.2\na,MCL,mild,0.3\n")


def test_a_table_with_the_answers_pasted_in_is_flagged_and_graded_seen(tmp_path):
    targets, expert = simulated(0)
    expert[:30].combine_first(targets.value).to_csv(tmp_path / "theirs.csv", index_label="id")
    with pytest.warns(InputWarning, match="equal the experts' answers"):
        weak = weak_labels(
            TargetSettings(), findings=["ACL", "MCL"], tables=[tmp_path / "theirs.csv"], expert=expert[:30]
        )
    assert not (weak.targets.mask & expert[:30].reindex_like(targets.value).notna()).any(axis=None)
    assert grade(weak.targets.provenance, pd.DataFrame({"study": expert.index[:30]}), "study").level == "seen"


@settings(max_examples=12)
@given(st.integers(0, 1000), st.sampled_from(METHODS))
def test_calibration_keeps_order_and_ignores_held_out_experts(seed, method):
    targets, expert = simulated(seed)
    training, chosen = pd.DataFrame({"study": expert.index[:40]}), TargetSettings(calibration=method, cap=0.1)
    fitted = fold_targets(targets, expert, training, chosen)
    flipped = pd.concat([expert[:40], 1 - expert[40:]])
    assert fitted.value.equals(fold_targets(targets, flipped, training, chosen).value)
    before = targets.select(training["study"])
    assert not fitted.value.equals(before.value) and fitted.weight.equals(before.weight)
    for _, group in before.value["ACL"].groupby(before.state["ACL"]):
        assert fitted.value["ACL"][group.sort_values().index].is_monotonic_increasing
    assert method != "groups" or (fitted.value - before.value).abs().max(axis=None) <= 0.1 + 1e-9


def test_a_group_shift_balances_the_experts_against_a_prior_of_fifteen_cases():
    expert = pd.DataFrame({"ACL": [1.0] * 8 + [0] * 2, "MCL": np.nan})
    targets = replace(Targets.of(expert.fillna(0) * 0 + 0.5), state=expert.map(lambda _: "mild"))
    own, pooled = fit_calibration(targets, expert)(targets).value.mean()
    assert np.isclose(8 - 10 * pooled, 15 / 4 * logit(pooled))
    assert np.isclose(8 - 10 * own, 15 / 4 * (logit(own) - logit(pooled)))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("experts", [2, 8, 30])
def test_a_few_experts_do_no_harm_to_a_reader_that_is_right(method, experts):
    rng, harms = np.random.default_rng(experts), []
    state = pd.DataFrame(rng.choice(["positive", "mild", "negative"], (300, 6), p=[0.15, 0.1, 0.75]))
    right = replace(Targets.of(state.map({"positive": 0.88, "mild": 0.25, "negative": 0.04}.get)), state=state)
    for _ in range(4):
        expert = (right.value > rng.random(state.shape)).astype(float)[:experts]
        moved, real = fit_calibration(right, expert, method)(right).value, right.value
        harms.append((real * np.log(real / moved) + (1 - real) * np.log((1 - real) / (1 - moved))).mean(axis=None))
    assert max(harms) < 0.02


@pytest.mark.parametrize("readers", ["cardiology_residents", "emergency_residents", "medical_students"])
def test_shrunk_rates_beat_fixed_values_on_real_reads(shared, readers):
    truth, reads = (
        pd.read_csv(shared / f"data/ecg-bank/{name}.csv", index_col=0) for name in ("truth", f"readers/{readers}")
    )
    fixed = Targets.of(0.05 + 0.9 * reads)
    split = assign_folds(pd.DataFrame({"study": truth.index}), "study", 5, np.random.default_rng(0))
    shrunk = held_out_targets(fixed, truth, split, TargetSettings())
    assert target_quality(shrunk, truth).loc["all", "log_loss"] < target_quality(fixed, truth).loc["all", "log_loss"]


@pytest.fixture(scope="module")
def own_data(tmp_path_factory):
    """Simulated images under reports of three findings that the package has never heard of."""
    folder = tmp_path_factory.mktemp("own")
    data = write_phantom(folder / "data", studies=12, test_studies=1, pixels=32)
    table = pd.read_csv(data / "train.csv").iloc[:, :1]
    table["Report"] = [f"Patient Zebedee{row}: {text}" for row, text in enumerate([*REPORTS] * 2)]
    table["PCL"], table["loose body"] = [1, 0, 0, 1] + [None] * 8, [1, 0, None, 0] + [None] * 8
    table.to_csv(data / "train.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CELLMRI_CACHE", str(folder / "cache"))
        yield data


QUICK = ["--folds", 2, "--recipe", "knee-quick", "--set", "knee-quick.train.epochs=1", "--findings", THREE]


def test_three_new_findings_are_read(cli, tmp_path):
    pd.DataFrame({"id": range(len(REPORTS)), "Report": list(REPORTS)}).to_csv(tmp_path / "r.csv", index=False)
    assert "no terms for it in 'tr'" in cli(
        "knee", "read", tmp_path / "r.csv", "--out", tmp_path / "out.csv", "--findings", THREE
    )
    states = wide(load_readings(tmp_path / "out.csv"), "state")
    assert list(states) == NAMES and states.agg(" ".join, axis=1).tolist() == list(REPORTS.values())


def test_three_new_findings_are_trained_and_predicted(own_data, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("cellmri.app.batch.run_steps", lambda *_: [])  # No kernels: the final model is fitted below.
    cli("knee", "oof", own_data, "--out", tmp_path / "run", *QUICK)
    assert "calibration" in str(KneeRun(tmp_path / "run").fit(None).predictor.provenance)
    assert not any(b"Zebedee" in file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file())

    predict = ["knee", "predict", own_data, "--model", tmp_path / "run", "--out", tmp_path / "new.csv", "--findings"]
    cli(*predict, THREE)
    assert list(pd.read_csv(tmp_path / "new.csv", index_col=0)) == NAMES
    (tmp_path / "other.yaml").write_text("findings:\n  ACL:\n")
    assert "lists ACL, but the model learnt PCL" in cli(*predict, tmp_path / "other.yaml", fails=True)


def test_matched_students_differ_only_in_their_targets(own_data, cli, tmp_path):
    ids = pd.read_csv(own_data / "train.csv").iloc[:, 0]
    theirs = pd.DataFrame(np.random.default_rng(0).random((12, 3)), ids, NAMES)
    theirs[:-1].to_csv(tmp_path / "theirs.csv")
    shown = cli("knee", "students", own_data, "literal", tmp_path / "theirs.csv", "--out", tmp_path / "run", *QUICK)
    assert "1 studies have targets in only one" in shown and "Against the experts" in shown

    matched = MatchedStudents(tmp_path / "run")
    a, b = matched.students
    assert list(matched.verdicts) == ["the experts", "the reports", "the labels of theirs.csv"]
    assert a.split.equals(b.split) and (a.recipe.seed, a.recipe.train) == (b.recipe.seed, b.recipe.train)
    assert len({one.predictor(0).provenance.exposures[0].groups["study"] for one in (a, b)}) == 1
    assert set(a.held_out_targets().labels.stack().dropna()) == {0, 1}
    assert np.allclose(b.held_out_targets().labels.loc[ids[:-1]], theirs[:-1])
    assert not np.allclose(a.out_of_fold().values, b.out_of_fold().values)
    assert "Did B teach better" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
