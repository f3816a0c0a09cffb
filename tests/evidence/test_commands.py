import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import cellmri
from cellmri.base.files import write_record
from cellmri.evidence.bank import read_bank, start_bank
from cellmri.evidence.corrections import PriorSubtraction
from cellmri.evidence.predictions import read_predictions
from cellmri.evidence.selection import read_composition

QUICK = "--held-out", "--no-report"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table[7:], "lacks 7 ids (0000, 0001, 0002, 0003, 0004 and 2 more)"),
        (lambda table: pd.concat([table, table[:2]]), "repeats 2 ids (0000, 0001)"),
        (lambda table: table.set_index("ACL"), "'ACL', holds scores or labels. Put the ids first"),
        (lambda table: table.drop(columns="ACL"), "lacks 1 column (ACL)"),
        (lambda table: table.assign(ACL=table["ACL"][2:]), "in 2 cells (0000 ACL, 0001 ACL)"),
    ],
)
def test_every_command_counts_and_names_what_is_wrong_with_a_table(cli, panel, tmp_path, spoil, message):
    truth, good, bad = panel.save(tmp_path, good=panel.table(), bad=spoil(panel.table()))
    cli("bank", "add", tmp_path / "bank", good)
    for command in (
        ["auc", bad, truth],
        ["compare", good, bad, "--truth", truth],
        ["blend", good, bad, "--truth", truth, "--out", tmp_path / "run"],
        ["bank", "pairs", good, bad, "--truth", truth],
        ["bank", "add", tmp_path / "bank", bad],
    ):
        assert message in cli(*command, fails=True)
    assert len(read_bank(tmp_path / "bank")) == 1 and not (tmp_path / "run").exists()


def test_auc_prints_its_context_its_sites_and_its_operating_points(cli, panel, tmp_path):
    panel.labels["ACL"] = 0
    truth, model = panel.save(tmp_path, model=panel.table(5))
    options = "--reference", "external", "--site", "site", "--threshold", "youden", "--table", tmp_path / "auc.csv"
    shown = cli("auc", model, truth, *options)
    for part in (
        "(external labels)",
        "Grade: unknown; final-only",
        "by patient (n = 100)",
        "AUC near 1",
        "(missing)",
        "npv",
    ):
        assert part in shown
    table = pd.read_csv(tmp_path / "auc.csv", index_col="finding")
    assert np.isnan(table.loc["ACL", "auc"]) and table.loc["macro", "auc"] == table.loc["Baker's", "auc"]
    assert "overwrite" in cli("auc", model, truth, "--table", truth, fails=True)


def test_an_experiment_is_closed_by_its_verdict_and_looks_are_counted(cli, panel, tmp_path):
    plan = ["--bottleneck", "b", "--change", "c", "--control", "k", "--evaluation", "e", "--price", "p"]
    plan += ["--if-better", "Adopt", "--if-worse", "Drop", "--if-unresolved", "Wait"]
    cli("ledger", "open", "crop", *plan)
    assert "already has" in cli("ledger", "open", "crop", *plan, fails=True)
    truth, old, new, third = panel.save(tmp_path, old=panel.table(0.3), new=panel.table(2), third=panel.table())
    assert cli("compare", old, new, "--truth", truth).endswith("Verdict: invalid\n")
    closing = "compare", old, new, "--truth", truth, "--held-out", "--sensitivity", "--experiment", "crop"
    shown = cli(*closing)
    assert shown.endswith("Verdict: better\nNext, as planned: Adopt\n")
    assert "consulted 2 times" in shown and "Leaving out one patient" in shown and "Both halves" in shown
    assert "was closed as better" in cli(*closing, fails=True)
    assert "consulted 3 times" in cli("auc", third, truth) and "crop" in cli("ledger", "show")


def test_a_bank_keeps_scale_folds_cost_and_shelves(cli, panel, tmp_path):
    mine, bank = panel.table(), tmp_path / "bank"
    theirs = logit(panel.table()).iloc[::-1, ::-1].rename(columns=str.upper)
    truth, *files = panel.save(tmp_path, mine=mine, theirs=theirs, copy=logit(mine))
    pd.Series(np.arange(200) // 50, panel.ids, name="fold")[::-1].to_csv(tmp_path / "folds.csv")
    cli("bank", "add", bank, files[0], "--folds", tmp_path / "folds.csv", "--seconds", 1, "--decoding", "full", 2)
    assert "--scale" in cli("bank", "add", bank, files[1], fails=True)
    cli("bank", "add", bank, files[1], "--scale", "logit")
    assert "duplicates the member 'mine'" in cli("bank", "add", bank, files[2], "--scale", "logit", fails=True)
    assert "cannot name" in cli("bank", "add", bank, files[0], "--name", "../up", fails=True)
    assert "is not a bank" in cli("bank", "add", tmp_path, files[0], fails=True)

    first, second = read_bank(bank)
    assert (
        first.clean
        and first.predictions.folds.tolist() == list(np.arange(200) // 50)
        and first.cost.decoding_seconds == 2
    )
    assert second.scale == "logit" and second.predictions.values.loc["0007", "ACL"] == theirs.loc["0007", "ACL"]
    assert (bank / "final-only/theirs").is_dir() and "final-only" in cli(
        "bank", "list", bank, "--truth", "expert", truth
    )
    assert "Left out as final-only: theirs" in cli("blend", bank, "--truth", truth, "--out", tmp_path / "run", *QUICK)
    pairs = "bank", "pairs", bank / "clean/mine", bank / "final-only/theirs", "--truth", truth, "--mean", "logit"
    assert "repaired" in cli(*pairs, "--plot", tmp_path / "pairs.png") and (tmp_path / "pairs.png").stat().st_size
    cli("bank", "remove", bank, "theirs")
    assert [member.name for member in read_bank(bank)] == ["mine"]


def test_scales_are_not_mixed_by_mistake(cli, panel, tmp_path):
    truth, plain, logits, ranks = panel.save(
        tmp_path, plain=panel.table(), logits=logit(panel.table()), ranks=panel.table().rank(pct=True)
    )
    start = "blend", "--truth", truth, "--out", tmp_path / "run", *QUICK, plain
    assert "outside 0 to 1" in cli(*start, logits, fails=True)
    assert "different scales" in cli(*start, logits, "--scale", "logits=logit", fails=True)
    assert "different scales" in cli(*start, ranks, fails=True)
    assert "cannot enter a probability mean" in cli(*start, ranks, "--mean", "probability", fails=True)
    assert "said to hold logits" in cli(*start, logits, "--scale", "logit", fails=True)
    assert "depends on the cohort" in cli(*start, logits, ranks, "--mean", "rank")


def test_the_worked_examples_come_out_through_the_command(cli, tmp_path):
    for name, column in {
        "truth": [1, 1, 0, 0],
        "a": [0.9, 0.4, 0.6, 0.1],
        "b": [0.5, 0.9, 0.1, 0.6],
        "c": [0.9, 0.4, 0.8, 0.1],
        "d": [0.4, 0.9, 0.8, 0.1],
    }.items():
        pd.DataFrame({"id": list("wxyz"), "tear": column}).to_csv(tmp_path / f"{name}.csv", index=False)
    for pair, expected in (("ab", 1.0), ("cd", 0.5)):
        cli(
            "blend",
            *(tmp_path / f"{name}.csv" for name in pair),
            "--truth",
            tmp_path / "truth.csv",
            "--out",
            tmp_path / pair,
            *QUICK,
        )
        assert pd.read_csv(tmp_path / pair / "scores.csv", index_col="score").loc["plain mean", "auc"] == expected


def test_a_saved_blend_with_corrections_repeats_its_in_sample_score_and_is_then_seen(cli, panel, tmp_path):
    north = (panel.metadata["site"] == "north") * 1.0
    truth, a, b = panel.save(tmp_path, a=panel.table(2).add(north, axis=0) / 2, b=panel.table(2).add(north, axis=0) / 2)
    panel.labels.clip(lower=north, axis=0).join(panel.metadata).to_csv(tmp_path / "reports.csv")
    corrections = ["--decouple", "ACL,Baker's", 0.1, "--map-ranks", "site", 0.2]
    corrections += ["--subtract-prior", "site", 0.2, "--prior-labels", tmp_path / "reports.csv"]
    run, out = tmp_path / "run", tmp_path / "out.csv"
    command = "blend", a, b, "--truth", truth, "--out", run, "--per-finding", *corrections, *QUICK
    shown = cli(*command)
    assert "sign check passed" in shown and shown.endswith(cli(*command)) and "Verdict: better" in shown
    assert isinstance(read_composition(run).corrections[-1], PriorSubtraction)
    assert "was made with" in cli(*command, "--mean", "rank", fails=True)

    assert "--metadata" in cli("apply", run, a, f"b={b}", "--out", out, fails=True)
    cli("apply", run, tmp_path, "--out", out, "--metadata", truth)
    scores = pd.read_csv(run / "scores.csv", index_col="score")["auc"]
    assert (
        f"macro    {scores['in-sample']:.4f}" in cli("auc", out, truth) and read_predictions(out).grade.level == "seen"
    )
    assert f"macro    {scores['nested']:.4f}" in cli("auc", run, run)
    assert "different scales" in cli("blend", run, a, "--truth", run, "--out", tmp_path / "again", *QUICK, fails=True)


def test_runs_scored_on_different_labels_are_not_compared(cli, panel, tmp_path):
    truth, a, b = panel.save(tmp_path, a=panel.table(), b=panel.table())
    cli("blend", a, b, "--truth", truth, "--out", tmp_path / "one", "--no-search", *QUICK)
    cli("blend", a, b, "--truth", truth, "--out", tmp_path / "other", "--finding", "ACL", *QUICK)
    assert "different references" in cli("compare", tmp_path / "one", tmp_path / "other")
    assert cli("compare", tmp_path / "one", tmp_path / "one").endswith("Verdict: unresolved\n")


def test_the_real_bank_is_saturated_and_has_a_duplicate(cli, shared, tmp_path):
    folder = shared / "data/ecg-bank"
    shown = cli(
        "blend", *sorted(folder.glob("models/*.csv")), "--truth", folder / "truth.csv", "--out", tmp_path, "--held-out"
    )
    assert "model_6, a duplicate of model." in shown and shown.endswith("Verdict: unresolved\n")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "image/png" in page and "has been consulted" in page


def test_a_runs_further_seeds_and_a_sweeps_arms_are_found(cli, panel, tmp_path):
    def run(folder, skill):
        cellmri.blend([panel.table(skill)], panel.reference, folder, held_out=True, search=False, folds=2, report=False)

    bank, rows = tmp_path / "bank", {}
    start_bank(bank)
    for arm, skill in {"weak": 0.0, "strong": 3.0}.items():
        for seed in range(2):
            run(bank / "runs" / f"{arm}_seed{seed}", skill)
            rows[f"{arm}_seed{seed}"] = {"arm": arm}
    write_record(bank / "sweep.json", "sweep", {"runs": rows})
    shown = cli("compare", bank)
    assert (
        shown.startswith("A  strong (mean of 2 seeds)")
        and shown.endswith("Verdict: worse\n")
        and "Adjusted" not in shown
    )

    weak = bank / "runs/weak_seed0"
    run(weak / "seeds/1", 0.0)
    assert "first of 2 seeds" in cli("auc", weak)
    assert "2 seeds (A) and the separately trained models of 2 folds (B)" in cli(
        "compare", weak, bank / "runs/strong_seed0"
    )
    record = weak / "seeds/1/run.json"
    record.write_text(
        record.read_text(encoding="utf-8").replace('"finished": true', '"finished": false'), encoding="utf-8"
    )
    assert "is not finished" in cli("compare", weak, bank / "runs/strong_seed0", fails=True)


def test_declared_folds_that_divide_patients_decide_nothing(cli, panel, tmp_path):
    fold = np.arange(200) % 5
    truth, a, b = panel.save(tmp_path, a=panel.table(0.2).assign(fold=fold), b=panel.table(3).assign(fold=fold))
    assert "Grade: seen by patient" in cli("auc", b, truth, "--held-out")
    assert cli("compare", a, b, "--truth", truth, "--held-out").endswith("Verdict: invalid\n")
    assert cli("blend", a, b, "--truth", truth, "--out", tmp_path / "run", *QUICK).endswith("Verdict: invalid\n")


def test_a_blends_folder_refuses_other_members(cli, panel, tmp_path):
    truth, a, b = panel.save(tmp_path, a=panel.table(), b=panel.table())
    options = "--truth", truth, "--out", tmp_path / "run", "--folds", 2, *QUICK
    cli("blend", a, b, *options)
    assert "was made with other members" in cli("blend", a, *options, fails=True)
