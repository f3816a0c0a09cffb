"""The model reader against a scripted server on loopback, and against a real one where it is running."""

import base64
import io
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image

from cellmri.base.errors import InputError
from cellmri.knee.dicom import read_studies
from cellmri.knee.findings import load_findings
from cellmri.knee.llm.client import Endpoint
from cellmri.knee.llm.labeller import ModelReader, estimate_usage, read_with_model, run_controls
from cellmri.knee.phantom import write_phantom
from cellmri.knee.reports.readings import load_readings, wide
from cellmri.knee.reports.texts import load_reports

TWO = [finding for finding in load_findings() if finding.name in ("ACL", "Effusion")]
KEY = "sk-planted-0123456789"


def asked(body):
    return json.loads(re.search(r"whose keys are (\[.*\])", body["messages"][0]["content"])[1])


def parts(body, kind):
    contents = [message["content"] for message in body["messages"] if isinstance(message["content"], list)]
    return [part[kind] for content in contents for part in content if part["type"] == kind]


def pictures(body):
    return [Image.open(io.BytesIO(base64.b64decode(part["url"].split(",")[1]))) for part in parts(body, "image_url")]


def answer(body, probability=0.1, **more):
    state = "positive" if probability >= 0.5 else "negative"
    if state == "positive" and pictures(body):
        first = parts(body, "text")[1].split()[1].rstrip(",")
        more = {"seen_on": [{"slice": first, "box": [0.25, 0.25, 0.5, 0.75]}]} | more
    return json.dumps({name: {"state": state, "probability": probability, **more} for name in asked(body)})


def tool(name, **arguments):
    call = {"id": "c", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"content": None, "tool_calls": [call]}


class Handler(BaseHTTPRequestHandler):
    """`server.script(body)` gives the reply's text, its whole message, or a status with headers and a raw body."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.headers_seen.append({name.title(): value for name, value in self.headers.items()})
        reply = self.server.script(body)
        if not isinstance(reply, tuple):
            message = {"content": reply} if isinstance(reply, str) else reply
            usage = {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 40}}
            reply = 200, {}, json.dumps({"choices": [{"message": message}], "usage": usage})
        status, headers, text = reply
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests, running.headers_seen, running.script = [], [], answer
        running.url = f"http://127.0.0.1:{running.server_port}/v1"
        running.reader = ModelReader(Endpoint(running.url, "scripted", retries=0), findings=TWO, tile_pixels=32)
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture(scope="module")
def phantom(tmp_path_factory):
    data = write_phantom(tmp_path_factory.mktemp("phantom"), studies=3, test_studies=0, pixels=32, seed=2)
    return data, load_reports(data), read_studies(data / "train_series").studies


def numbered(count):
    return pd.Series({f"s{number}": f"Report number {number}." for number in range(count)})


def saved(reports, path):
    reports.rename("Report").rename_axis("study").to_csv(path)
    return path


def test_the_command_reads_counts_tokens_and_never_pays_twice(server, cli, tmp_path):
    reports = saved(
        pd.Series({"007": "Line one.\nLine two.", "twin": "Line one.\nLine two.", "blank": ""}), tmp_path / "r.csv"
    )
    command = ["knee", "read", reports, "--out", tmp_path / "out.csv", "--endpoint", server.url, "--model", "m"]
    command += ["--param", "temperature=0", "--price", 1000, 2000]
    assert "about 1 calls" in cli(*command, "--dry-run")
    assert not server.requests and list(tmp_path.iterdir()) == [reports]

    assert "1 calls, 100 input (40 cached) and 10 output tokens; 1 replies taken from the log. Cost: 0.12" in cli(
        *command
    )
    [request], states = server.requests, wide(load_readings(tmp_path / "out.csv"), "state")
    assert json.loads(request["messages"][3]["content"]) == {"report": "Line one.\nLine two."}
    assert list(request["response_format"]["json_schema"]["schema"]["properties"]) == list(states)
    assert request["temperature"] == 0 and server.headers_seen[0]["Authorization"] == f"Bearer {KEY}"
    assert states.shape == (3, 12) and states["ACL"].to_dict() == {
        "007": "negative",
        "twin": "negative",
        "blank": "failed",
    }

    assert "Used: 0 calls" in cli(*command) and "about 0 calls" in cli(*command, "--dry-run")
    assert len(server.requests) == 1
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_other_findings_reach_the_model_with_their_definitions(server, cli, tmp_path):
    command = ["knee", "read", saved(numbered(1), tmp_path / "r.csv"), "--out", tmp_path / "out.csv"]
    cli(
        *command,
        "--endpoint",
        server.url,
        "--model",
        "m",
        "--findings",
        Path(__file__).with_name("three_findings.yaml"),
    )
    assert "Loose body: A free fragment of 5 mm" in server.requests[0]["messages"][0]["content"]
    assert load_readings(tmp_path / "out.csv")["finding"].tolist() == ["PCL", "Patellar tendinopathy", "Loose body"]


def test_only_what_the_rules_are_unsure_of_is_sent(server, cli, tmp_path):
    reports = pd.Series({"sure": "No synovitis.", "unsure": "No fracture, synovitis.", "foreign": "Nessun versamento."})
    command = ["knee", "read", saved(reports, tmp_path / "r.csv"), "--out", tmp_path / "out.csv", "--unsure-only"]
    server.script = lambda body: answer(body, 0.9)
    assert "unsure of 2 of 3" in cli(*command, "--endpoint", server.url, "--model", "m") and len(server.requests) == 2
    states = wide(load_readings(tmp_path / "out.csv"), "state")
    assert states["Synovitis"].tolist() == ["negative", "positive", "positive"]
    assert states["Fracture"].tolist() == ["unmentioned", "negative", "positive"]


def test_there_is_no_default_endpoint(server, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    command = ["knee", "read", saved(numbered(1), tmp_path / "r.csv"), "--out", tmp_path / "out.csv"]
    assert "no default endpoint" in cli(*command, "--reader", "model", "--model", "m", fails=True)
    assert "--dry-run is for the model reader" in cli(*command, "--dry-run", fails=True)
    assert not server.requests


def test_a_redirect_is_not_followed(server, tmp_path):
    server.script = lambda body: (307, {"Location": f"{server.url}/elsewhere"}, "")
    with pytest.raises(InputError, match="answered 307"):
        read_with_model(numbered(1), server.reader, tmp_path / "log")
    assert len(server.requests) == 1


BAD = {
    "prose": lambda body: "I would say about fifty-fifty.",
    "still thinking": lambda body: "<think>" + answer(body),
    "a state against its probability": lambda body: answer(body).replace("negative", "positive"),
    "cut short": lambda body: answer(body)[:-9],
    "a percentage": lambda body: answer(body, 90),
    "not a number": lambda body: answer(body, float("nan")),
    "a number as text": lambda body: answer(body).replace("0.1", '"0.1"'),
    "an unknown state": lambda body: answer(body).replace("negative", "failed"),
    "a missing finding": lambda body: json.dumps({"ACL": json.loads(answer(body))["ACL"]}),
    "an injected finding": lambda body: answer(body)[:-1] + ', "PWNED": {"state": "positive", "probability": 1}}',
    "an injected key": lambda body: answer(body, column="=cmd"),
    "an invented slice": lambda body: answer(body, seen_on=[{"slice": "A1"}]),
    "a tool that is not on offer": lambda body: tool("show", slice="A1"),
}


def test_a_bad_reply_is_retried_and_then_failed(server, tmp_path):
    def fault(body):
        return BAD[json.loads(body["messages"][3]["content"])["report"]]

    reports, log = pd.Series(list(BAD), list(BAD)), tmp_path / "log"
    server.script = lambda body: fault(body)(body) if len(body["messages"]) < 10 else answer(body)
    result = read_with_model(reports, server.reader, log)
    assert len(result.readings) == 2 * len(BAD) and result.usage.calls == 3 * len(BAD)
    assert (result.readings["state"] == "failed").all() and result.readings["probability"].isna().all()
    assert "not valid" in server.requests[-1]["messages"][-1]["content"]

    again = read_with_model(reports, replace(server.reader, corrections=3), log)
    assert (again.readings["state"] == "negative").all() and again.usage.calls == len(BAD)


def test_a_reply_stays_text_in_the_table(server, cli, tmp_path):
    server.script = lambda body: answer(body, evidence="=1+1\n\ud800\x00")
    reports = saved(pd.Series({"a": "=1+1 is what it says", "b": "Other words."}), tmp_path / "r.csv")
    cli("knee", "read", reports, "--out", tmp_path / "out.csv", "--endpoint", server.url, "--model", "m")
    assert set(pd.read_csv(tmp_path / "out.csv")["evidence"]) == {"'=1+1", "(not a quotation) =1+1"}


def test_it_backs_off_when_limited_and_bounds_its_concurrency(server, tmp_path):
    busy, most, times, together = [], [], [], threading.Barrier(3)

    def script(body):
        if "number 0" in str(body):
            times.append(time.monotonic())
            if len(times) == 1:
                return 429, {"Retry-After": "0.3"}, "{}"
        busy.append(1)
        most.append(len(busy))
        if len(most) <= 3:
            together.wait(30)
        busy.pop()
        return answer(body)

    server.script = script
    endpoint = replace(server.reader.endpoint, concurrency=3, retries=1)
    result = read_with_model(numbered(9), replace(server.reader, endpoint=endpoint), tmp_path / "log")
    assert (result.readings["state"] == "negative").all() and max(most) == 3 and times[1] - times[0] >= 0.25


def test_a_refused_report_fails_alone_and_is_asked_again(server, tmp_path):
    faults = {"number 1": (400, {}, '{"error": "too long"}'), "number 2": (200, {}, "<html>")}
    server.script = lambda body: next((fault for key, fault in faults.items() if key in str(body)), answer(body))
    readings = read_with_model(numbered(4), server.reader, tmp_path / "log").readings
    assert wide(readings, "state")["ACL"].tolist() == ["negative", "failed", "failed", "negative"]
    assert "too long" in readings["evidence"][2]
    server.script = answer
    assert read_with_model(numbered(4), server.reader, tmp_path / "log").usage.calls == 2


def completion(message, finish_reason="stop", prompt_tokens=None):
    choice = {"message": message, "finish_reason": finish_reason}
    return 200, {}, json.dumps({"choices": [choice], "usage": {"prompt_tokens": prompt_tokens}})


UNUSABLE = {
    "cut off": lambda body: completion({"content": f"Perhaps {answer(body, 0.9)}, or"}, "length"),
    "refused: 'Not medical advice'": lambda body: completion({"content": None, "refusal": "Not medical advice"}),
    "content filter": lambda body: completion({"content": answer(body)}, "content_filter"),
    "was empty": lambda body: completion({"content": " "}),
    "it read 2,050 tokens": lambda body: completion({"content": answer(body)}, prompt_tokens=2050),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_reply_fails_with_its_cause_and_is_asked_again(server, tmp_path, cause):
    server.script, reports = UNUSABLE[cause], numbered(6) + " The ligaments are intact." * 700
    first = read_with_model(reports, server.reader, tmp_path / "log")
    assert set(first.readings["state"]) == {"failed"} and first.readings["evidence"].str.contains(cause).all()
    server.script = lambda body: completion({"content": answer(body)}, prompt_tokens=4000)
    second = read_with_model(reports, server.reader, tmp_path / "log")
    assert set(second.readings["state"]) == {"negative"} and first.usage.calls == second.usage.calls == 6


def test_an_empty_reply_in_an_old_log_is_asked_again(server, tmp_path):
    read_with_model(numbered(1), server.reader, log := tmp_path / "log")
    log.write_text(json.dumps(json.loads(log.read_text()) | {"reply": {"role": "assistant", "content": ""}}) + "\n")
    read_with_model(numbered(1), server.reader, log)
    assert server.requests[0] == server.requests[1]


def test_a_signed_tool_call_is_echoed_and_tools_come_without_a_schema(server, phantom, tmp_path):
    looks = tool("neighbours", slice="A2")
    looks["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "c2lnbmVk"}}
    server.script = lambda body: looks if len(body["messages"]) == 2 else answer(body)
    reader = replace(server.reader, protocol="images", evidence="viewer")
    read_with_model(phantom[1][:1], reader, tmp_path / "log", studies=phantom[2])
    assert server.requests[1]["messages"][2]["tool_calls"] == looks["tool_calls"]
    assert all("tools" in body and "response_format" not in body for body in server.requests)


def test_a_wrong_key_stops_the_run_and_is_not_repeated(server, tmp_path):
    server.script = lambda body: (401, {}, json.dumps({"error": f"Incorrect key {KEY}"}))
    with pytest.raises(InputError, match="Check the key in OPENAI_API_KEY") as raised:
        read_with_model(numbered(40), server.reader, tmp_path / "log")
    assert KEY not in str(raised.value) and len(server.requests) <= 4


def test_an_endpoint_that_is_down_loses_nothing(server, cli, tmp_path):
    def command(count, url):
        reports = saved(numbered(count), tmp_path / "r.csv")
        return "knee", "read", reports, "--out", tmp_path / "out.csv", "--endpoint", url, "--model", "m", "--retries", 0

    cli(*command(2, server.url))
    before = (tmp_path / "out.csv").read_bytes()
    with socket.socket() as deaf:  # A port of our own, on which nobody listens.
        deaf.bind(("127.0.0.1", 0))
        assert "does not answer" in cli(*command(5, f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"), fails=True)
    assert (tmp_path / "out.csv").read_bytes() == before
    assert "Used: 3 calls" in cli(*command(5, server.url))


def test_a_kill_loses_nothing(server, cli, tmp_path):
    def script(body):
        if len(server.requests) == 4:
            process.kill()
            process.wait()
        return answer(body)

    server.script, server.handle_error = script, lambda *_: None
    command = ["knee", "read", saved(numbered(6), tmp_path / "r.csv"), "--out", tmp_path / "out.csv"]
    command += ["--endpoint", server.url, "--model", "m", "--concurrency", "1"]
    process = subprocess.Popen([sys.executable, "-c", "from cellmri.app.cli import main; main()", *command])
    assert process.wait(300) < 0 and not (tmp_path / "out.csv").exists()
    assert "Used: 3 calls" in cli(*command) and len(load_readings(tmp_path / "out.csv")) == 72


def test_another_file_is_not_taken_for_the_log(server, tmp_path):
    with pytest.raises(InputError, match="is not a log of replies"):
        read_with_model(numbered(1), server.reader, saved(numbered(1), tmp_path / "r.csv"))


@pytest.mark.parametrize(
    ("protocol", "evidence", "calls", "with_report"),
    [
        ("images", "montages", 1, False),
        ("images", "packets", 2, False),
        ("key-slices", "montages", 1, True),
        ("verify", "packets", 2, True),
    ],
)
def test_each_protocol_shows_its_evidence_and_no_identifier(
    server, phantom, tmp_path, protocol, evidence, calls, with_report
):
    data, reports, studies = phantom
    server.script = lambda body: answer(body, 0.9)
    reader = replace(server.reader, protocol=protocol, evidence=evidence)
    assert estimate_usage(reports[:1], reader, tmp_path / "log", studies=studies).calls == calls
    result = read_with_model(reports[:1], reader, tmp_path / "log", studies=studies)
    assert (result.readings["state"] == "positive").all() and len(server.requests) == calls
    assert all(pictures(body) and ('"report"' in parts(body, "text")[0]) == with_report for body in server.requests)

    sent = json.dumps([server.requests, server.headers_seen])
    for series in (data / "train_series" / reports.index[0]).iterdir():
        header = pydicom.dcmread(next(series.iterdir()))
        names = ["StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "PatientName", "PatientBirthDate"]
        assert not [name for name in names if str(header[name].value) in sent]

    cited = result.citations.iloc[0]
    [stack] = [one for study in studies for one in study.stacks if one.header.series == cited["series"]]
    low, high = (cited[[f"{axis}_{end}" for axis in "xyz"]].to_numpy(float) for end in ("min", "max"))
    depth = stack.to_index((low + high) / 2)[0]
    assert (
        cited["study"] == reports.index[0] and abs(depth - round(depth)) < 0.05 and 0 <= round(depth) < stack.shape[0]
    )


def test_a_review_returns_only_to_the_disagreements(server, phantom, tmp_path):
    def script(body):
        if "disagree" in body["messages"][0]["content"]:
            return answer(body, 0.7)
        said = json.loads(answer(body, 0.1))
        return json.dumps(said if pictures(body) else said | {"ACL": {"state": "positive", "probability": 0.95}})

    server.script, (_, reports, studies) = script, phantom
    result = read_with_model(reports[:1], replace(server.reader, protocol="review"), tmp_path / "log", studies=studies)
    images, report, review = server.requests
    assert '"report"' not in parts(images, "text")[0] and not pictures(report)
    assert asked(review) == ["ACL"] and pictures(review) and "0.95" in parts(review, "text")[0]
    assert result.readings["probability"].tolist() == [0.7, 0.1]


def test_the_model_drives_the_viewer_within_its_budget(server, phantom, tmp_path):
    steps = [
        tool("show", slice="A6", neighbours=1),
        tool("show", slice="Z9"),
        tool("show", slice="A6", crop=[0.25, 0.25, 0.75, 0.5], window=[0, 0.05]),
        tool("same_place", slice="A6", x=0.5, y=0.5, stack="B"),
    ]
    server.script = lambda body: answer(body, 0.9) if body.get("tool_choice") == "none" else steps.pop(0)
    _, reports, studies = phantom
    reader = replace(server.reader, protocol="images", evidence="viewer", calls=9, sheets=3)
    result = read_with_model(reports[:1], reader, tmp_path / "log", studies=studies)
    last = server.requests[-1]
    told = [message["content"] for message in last["messages"] if message["role"] == "tool"]
    assert "no slice Z9" in told[1] and "The point is on B" in told[3] and "5 calls and 0 sheets" in told[3]
    neighbours, window, _ = pictures(last)[-3:]
    assert "Slices A5, A6, A7" in parts(last, "text") and neighbours.size == (192, 64)
    assert window.size == (64, 32) and np.median(window) > 240
    assert (result.readings["state"] == "positive").all()
    assert read_with_model(reports[:1], reader, tmp_path / "log", studies=studies).usage.calls == 0

    server.script = lambda body: tool("show", slice="Z9")
    endless = read_with_model(reports[1:2], replace(reader, calls=2), tmp_path / "log", studies=studies)
    assert (endless.readings["state"] == "failed").all() and endless.usage.calls == 2 + 3


def test_the_controls_tell_a_reader_that_looks_from_one_that_does_not(server, phantom, tmp_path):
    def script(body):
        looks = int(np.sum(pictures(body)[0])) % 499 / 1000 if pictures(body) else 0.0
        return json.dumps(json.loads(answer(body, 0.2)) | {"Effusion": {"state": "negative", "probability": looks}})

    server.script, (_, reports, studies) = script, phantom
    reader = replace(server.reader, protocol="key-slices")
    controls = run_controls(reports, reader, tmp_path / "log", studies=studies, sample=2)
    assert controls.usage.calls == 8 and (controls.changes.loc["ACL"] == 0).all()
    assert (controls.changes.loc["Effusion"] > 0).to_dict() == {
        "repeat": False,
        "report only": True,
        "other images": True,
    }


def test_the_command_finds_the_images_and_a_study_without_any_fails_alone(server, phantom, cli, tmp_path):
    data, reports, _ = phantom
    server.script = lambda body: answer(body, 0.9)
    table = saved(pd.concat([reports[:1], numbered(1)]), tmp_path / "r.csv")
    command = ["knee", "read", table, "--out", tmp_path / "out.csv", "--endpoint", server.url, "--model", "m"]
    command += ["--protocol", "verify", "--tile-pixels", 32]
    assert "--images" in cli(*command, fails=True)
    assert "no images with this study's id" in cli(*command, "--images", data / "train_series")
    assert wide(load_readings(tmp_path / "out.csv"), "state")["ACL"].tolist() == ["positive", "failed"]
    assert len(pd.read_csv(tmp_path / "out.citations.csv")) == 12


@pytest.mark.skipif(
    "CELLMRI_TEST_ENDPOINT" not in os.environ, reason="no real model server: run under tools/with_model_server.sh"
)
def test_a_real_server_with_a_real_model(tmp_path):
    """The model is far too small to read a report well. What is tested is the exchange, not its opinion."""
    parameters = {"temperature": 0, "max_tokens": 60}
    endpoint = Endpoint(os.environ["CELLMRI_TEST_ENDPOINT"], os.environ["CELLMRI_TEST_MODEL"], parameters=parameters)
    reader, reports = ModelReader(endpoint, findings=TWO[1:]), pd.Series({"a": "Large joint effusion."})
    estimate = estimate_usage(reports, reader, tmp_path / "log")

    first = read_with_model(reports, reader, tmp_path / "log")
    assert first.readings["state"][0] != "failed" and 0 <= first.readings["probability"][0] <= 1
    assert first.usage.calls == 1 and first.usage.output > 10 and 0.7 < estimate.input / first.usage.input < 1.4
    again = read_with_model(reports, reader, tmp_path / "log")
    assert again.usage.calls == 0 and again.readings.equals(first.readings)

    cut_short = replace(reader, endpoint=replace(endpoint, parameters=parameters | {"max_tokens": 3}), corrections=0)
    failed = read_with_model(reports, cut_short, tmp_path / "log").readings
    assert failed["state"][0] == "failed" and failed["probability"].isna().all()


def test_pictures_with_text_burnt_in_are_never_sent(server, series, tmp_path):
    series(BurnedInAnnotation="YES")
    studies, reader = read_studies(tmp_path / "scans").studies, replace(server.reader, protocol="images")
    result = read_with_model(pd.Series({"1.2.3": ""}), reader, tmp_path / "log", studies=studies)
    assert (result.readings["state"] == "failed").all() and not server.requests


def test_an_accession_finds_its_study_unless_it_has_two(server, series, tmp_path):
    for uid, accession in {"1.1": "0017", "1.2": "PAIR", "1.3": "PAIR"}.items():
        series(StudyInstanceUID=uid, AccessionNumber=accession)
    studies, reader = read_studies(tmp_path / "scans").studies, replace(server.reader, protocol="images")
    result = read_with_model(pd.Series("", ["17", "PAIR"]), reader, tmp_path / "log", studies=studies)
    assert wide(result.readings, "state")["ACL"].tolist() == ["negative", "failed"]
