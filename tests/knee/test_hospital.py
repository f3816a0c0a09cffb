"""A PACS export with separate tables: the join, and the guide's whole path with its connections watched."""

import ipaddress
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from cellmri.base.errors import InputError, InputWarning
from cellmri.knee.data.joins import REASONS, JoinSettings, join_tables, uids_of
from cellmri.knee.io.headers import accession_key
from cellmri.knee.preprocess.cache import Prepared, prepare
from cellmri.knee.preprocess.views import ViewSettings
from cellmri.knee.runs import KneeRun
from cellmri.knee.supervision import TargetSettings, weak_labels

GUIDE = Path(__file__).parents[2] / "nbs/guides/inside_a_hospital.py"
STUDIES = [
    Prepared("1.1", accession=accession_key("00417"), side="left"),
    Prepared("1.2", accession=accession_key("PAIR"), side="left"),
    Prepared("1.3", accession=accession_key("PAIR"), side="right"),
    Prepared("1.4", accession=accession_key("BOTH"), side="right", both_knees=True),
    Prepared("1.5", accession=accession_key("A5")),
    Prepared("1.6"),
]


def join(folder, reports="", expert="", **columns):
    for name, text in {"reports": reports, "expert": expert}.items():
        if text:
            (folder / f"{name}.csv").write_text(text)
            columns[name] = f"{name}.csv"
    return join_tables(lambda: STUDIES, JoinSettings(**columns), folder)


def test_every_row_joins_one_study_or_gets_its_reason(tmp_path):
    rows = [
        ("417,,One.", None),  # A spreadsheet has dropped the zeros.
        ("00417,L,One.", None),
        ("pair,,Two.", "several"),
        ("PAIR,R,Three.", None),
        ("1.2,right,Four.", "other"),
        ("BOTH,,Five.", "both"),
        ("BOTH,left,Six.", "other"),
        ("A5,,Seven.", "twice"),
        ("1.5,,An addendum.", "twice"),
        ("A9,,Eight.", "unmatched"),
        ("1.23E+11,,Nine.", "rounded"),
        (",,Ten.", "no id"),
    ]
    with pytest.warns(InputWarning, match=r"reports row 11 \(A9\): no study has"):
        worklist, left_out = join(tmp_path, "\n".join(["Accession Number,Side,Report", *(row for row, _ in rows)]))
    assert worklist.reports.to_dict() == {"1.1": "One.", "1.3": "Three."}
    expected = {f"reports row {number}": REASONS[why] for number, (_, why) in enumerate(rows, start=2) if why}
    assert left_out == expected | {f"study {uid}": REASONS["no row"] for uid in ("1.2", "1.4", "1.5", "1.6")}


def test_the_two_tables_may_use_different_ids(tmp_path):
    reports = "id,Accession,StudyInstanceUID,Report,Person\n1,417,,One.,ann\n2,,1.6,Two.,ann\n"
    expert = "Exam;Tear;Effusion;Reader\n1.1;yes;;1\n1.5;no;1;0\n"
    chosen = {"expert_id_column": "exam", "expert_columns": ("ACL=tear", "Effusion"), "patient_column": "person"}
    with pytest.warns(InputWarning, match="3 studies are joined"):
        worklist, _ = join(tmp_path, reports, expert, **chosen)
    assert worklist.labels.fillna(-1).to_dict("list") == {"ACL": [1, 0, -1], "Effusion": [-1, 1, -1]}
    assert worklist.reports.tolist() == ["One.", "", "Two."] and worklist.about["patient"].tolist() == [
        "ann",
        "",
        "ann",
    ]


def test_readings_by_accession_reach_their_studies(tmp_path):
    with pytest.warns(InputWarning):
        worklist, _ = join(tmp_path, "Accession,Report\n417,One.\nA5,Two.\nPAIR,Three.\n")
    rows = [f"{study},ACL,mild,{probability}" for study, probability in {"417": 0.1, "1.5": 0.2, "PAIR": 0.3}.items()]
    (tmp_path / "readings.csv").write_text("\n".join(["study,finding,state,probability", *rows]))
    weak = weak_labels(TargetSettings(), findings=["ACL"], tables=[tmp_path / "readings.csv"], uids=uids_of(worklist))
    assert weak.targets.labels["ACL"].to_dict() == {"1.1": 0.1, "1.5": 0.2}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"reports": "Name,Report\nAnn,One.\n"}, "--id-column"),
        ({"reports": "Accession,Befund\n417,One.\n"}, "--text-column"),
        ({"reports": "Accession,Report\n999,One.\n"}, "no row joins a study"),
        ({"reports": "Accession,Side,Report\n417,links,One.\n"}, r"row 2 \('links'\)"),
        ({"reports": "Accession,Report\n417,One.\n", "side_column": "Knee"}, "Neither table has a column 'Knee'"),
        ({"expert": "Accession,ACL\n417,2\n"}, r"expert.csv: 'ACL' must be from 0 to 1"),
        ({"expert": "Accession,Comment\n417,torn\n"}, "--expert-column"),
    ],
)
def test_a_table_that_cannot_be_joined_says_why(tmp_path, tables, message):
    with pytest.raises(InputError, match=message):
        join(tmp_path, **tables)


def test_the_headers_give_the_accession_and_both_knees(series, tmp_path, monkeypatch):
    monkeypatch.setenv("CELLMRI_CACHE", str(tmp_path / "cache"))
    for x in (-80, 80):
        series(at=(x, 0, 0), AccessionNumber="Q00417")
    [study] = prepare(tmp_path / "scans", ViewSettings(pixels=16))
    assert study.both_knees and study.accession == accession_key("q00417")
    assert not any(b"Q00417" in file.read_bytes() for file in (tmp_path / "cache").rglob("*.*"))


# Every Python process that starts with this on its path, kernels included, notes each address that it names, and refuses any beyond loopback.
WATCH = """
import json, os, sys

def note(*entry):
    with open(os.environ["WATCHED"], "a") as log:
        print(json.dumps(entry), file=log)

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr") and arguments[0]:
        host = arguments[0]
    else:
        return
    note(event, str(host))
    if host not in ("127.0.0.1", "::1", "localhost"):
        raise OSError("beyond loopback")

note("started", " ".join(sys.orig_argv))
sys.addaudithook(watch)
"""


def watched(folder, *arguments):
    """Run Python, and return what it and its children noted."""
    (folder / "sitecustomize.py").write_text(WATCH)
    environment = {
        name: value for name, value in os.environ.items() if not re.match("HF_|TRANSFORMERS_|.*_proxy", name, re.I)
    }
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    environment |= {
        "PYTHONPATH": path,
        "WATCHED": str(folder / "log"),
        "TMPDIR": str(folder),
        "HF_HOME": str(folder / "hub"),
    }
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return [tuple(json.loads(line)) for line in (folder / "log").read_text().splitlines()]


def test_the_watch_sees_a_connection(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        noted = watched(tmp_path, "-c", f"import socket; socket.create_connection({ours.getsockname()}).close()")
    assert ("socket.connect", "127.0.0.1") in noted


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    noted = watched(folder, GUIDE)
    return next(folder.glob("hospital*")), noted


def test_the_guide_makes_no_connection_beyond_loopback(hospital):
    _, noted = hospital
    assert any(event == "started" and "ipykernel" in what for event, what in noted)  # The kernels are watched too.
    hosts = {host for event, host in noted if event != "started"} - {"localhost"}
    assert all(re.fullmatch(r"[\d.:]+", host) and ipaddress.ip_address(host).is_loopback for host in hosts), hosts


def test_the_report_has_the_exclusions(hospital):
    page = (hospital[0] / "run/report.html").read_text(encoding="utf-8")
    assert all(REASONS[why] in page for why in ("several", "unmatched", "no row"))


def test_the_export_holds_nothing_that_was_planted(hospital):
    folder, _ = hospital
    run, reports = KneeRun(folder / "run"), pd.read_excel(folder / "reports.xlsx")
    ids = [*pd.read_csv(folder / "phantom/train.csv").iloc[:, 0], *run.cohort.studies["patient"], *reports["Acc"]]
    ids += [*pd.read_csv(folder / "phantom/train_series.csv")["SeriesInstanceUID"], *map(accession_key, reports["Acc"])]
    sentences = {sentence.strip() for text in reports["Text"] for sentence in re.split(r"[.\n]", text)}
    planted = [*ids, *(one for one in sentences if len(one) > 15), "Quillfeather", "Ottoline", "PAT55", "19470623"]
    planted += ["Wendreda", folder.name, "carry", "reports.xlsx", "data:image", "<img", "<svg"]

    def found(root):
        content = b"".join(
            bytes(file.relative_to(root)) + file.read_bytes() for file in root.rglob("*") if file.is_file()
        )
        content = content.lower()
        return {word for word in planted if word.lower().encode() in content}

    assert {ids[0], "Wendreda", "carry", "data:image"} <= found(folder / "run")  # So the search can find things.
    assert not found(folder / "export")
    kinds = {file.suffix for file in (folder / "export").rglob("*") if file.is_file()}
    assert kinds == {".csv", ".html", ".ini", ".json", ".safetensors"}


def test_the_export_is_the_same_model(hospital, cli):
    folder, _ = hospital
    inside, outside = (KneeRun(folder / name).predictor(0).network.state_dict() for name in ("run", "export"))
    assert inside.keys() == outside.keys() and all(inside[key].equal(outside[key]) for key in inside)
    assert "finished run" in cli("knee", "export", folder / "run", "--out", folder / "export", fails=True)
