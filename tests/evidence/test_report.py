import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import brier_score_loss

from cellmri.evidence.calibration import calibration_table
from cellmri.evidence.delong import delong
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.reference import Reference
from cellmri.evidence.subgroups import cohort_table, subgroup_aucs


def test_delong_is_the_variance_of_the_placements_of_all_pairs(panel):
    a, b, labels = panel.table().round(1), panel.table().round(1), panel.labels["ACL"]
    credits = [np.sign(np.subtract.outer(*(t["ACL"][labels == y].to_numpy() for y in (1, 0)))) / 2 for t in (a, b)]
    gain = credits[1] - credits[0]
    variance = sum(gain.mean(axis=axis).var(ddof=1) / gain.shape[1 - axis] for axis in (0, 1))
    found = delong(Predictions(a), Predictions(b), Reference(panel.labels)).loc["ACL"]
    assert (found["delta"], found["error"]) == pytest.approx((gain.mean(), np.sqrt(variance)))


def test_a_case_given_twice_within_its_group_adds_no_certainty(panel):
    def twice(table):
        return pd.concat([table, table.rename(index="{} again".format)])

    model, groups = panel.table(), twice(panel.ids.to_series()).rename("patient")
    once = Predictions(model), Reference(panel.labels)
    doubled = Predictions(twice(model)), Reference(twice(panel.labels), groups=groups)
    assert np.allclose(delong(None, *doubled), delong(None, *once))
    assert np.allclose(calibration_table(*doubled), calibration_table(*once), atol=1e-5)


def test_the_slope_finds_overconfidence_and_its_interval_covers():
    rng, covered = np.random.default_rng(0), []
    for _ in range(20):
        logits = pd.DataFrame(rng.normal(-1, 1.5, (400, 5)))
        labels = expit(logits) > rng.random(logits.shape)
        table = calibration_table(
            Predictions(expit(2 * logits).rename(columns=str)), Reference(labels.rename(columns=str))
        )
        covered += list((table["slope_low"] < 0.5) & (table["slope_high"] > 0.5) & (table["slope_high"] < 1))
    assert 0.88 < np.mean(covered) < 1
    assert table["brier"].iloc[0] == pytest.approx(brier_score_loss(labels[0], expit(2 * logits[0])))


def test_the_cohort_is_described_in_aggregate_only(panel):
    ages = [f"{20 + at % 60:03}Y" for at in range(199)] + ["104Y"]
    about = {"PatientAge": ages, "sex": ["F", "f", "M", ""] * 50, "site": ["Leeds"] * 196 + ["Lundy"] * 4}
    about |= {"born": [f"19{at // 2:02}-03-04" for at in range(200)], "MRN": np.repeat(["77001", "77002"], 100)}
    reference = Reference(panel.labels, metadata=pd.DataFrame(about, panel.ids))
    cohort, subgroups = cohort_table(reference).iloc[:, 0], subgroup_aucs(Predictions(panel.table()), reference, 20)
    assert cohort["sex", "F"] == "100 (50%)" and cohort["age", "median (quartiles), years"].startswith("46 (")
    for text in (cohort.to_string(), subgroups.index.to_frame().to_string()):
        assert not any(secret in text for secret in ("104", "Lundy", "-03-04", "77001"))
    assert subgroups.xs(("age", "macro"), level=("by", "finding"))["cases"].sum() == 200


def test_both_reports_open_on_the_answer_name_no_case_and_keep_text_as_text(cli, panel_of, panel, tmp_path):
    panel = panel_of(120, ["<b>ACL</b> $x$"])
    panel.labels = panel.labels.rename(index="case{}".format)
    panel.patients.index = panel.metadata.index = panel.labels.index
    truth, old, new, reader = panel.save(
        tmp_path, old=panel.table(0.3), new=panel.table(3), resident=panel.table().round()
    )
    pd.read_csv(truth)[2:].to_csv(truth, index=False)
    cli(
        "compare",
        old,
        new,
        "--truth",
        truth,
        "--held-out",
        "--report",
        tmp_path / "b.html",
        "--table",
        tmp_path / "b.csv",
    )
    cli("auc", new, truth, "--held-out", "--reader", reader, "--report", tmp_path / "a.html")
    scored, compared = ((tmp_path / name).read_text(encoding="utf-8") for name in ("a.html", "b.html"))
    for page, answer in ((scored, "better than chance"), (compared, "Verdict: better")):
        assert page.index(answer) < page.index("<svg") < page.index("<table")
        for part in ("no reference label", "DeLong", "Brier", "calibration slope", "PPV", "site: north", "Methods"):
            assert part in page
        assert "&lt;b&gt;ACL&lt;/b&gt; $x$" in page and "<b>" not in page
        assert "case0" not in page.replace("base64", "") and "image/png" not in page and str(tmp_path) not in page
    assert ">resident<" in scored and "DeLong's p" in compared.replace("&#x27;", "'")
    assert pd.read_csv(tmp_path / "b.csv")["verdict"].tolist() == ["better"]
    assert "input" in cli("auc", new, truth, "--report", tmp_path / "a.html", "--table", truth, fails=True)
