"""The rule on replacing files, for every command and for the short API."""

import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pandas as pd
import pytest

import cellmri
from cellmri.app.cells_oof import cells_oof
from cellmri.app.cli import main
from cellmri.app.commands.options import EXISTING, NEW
from cellmri.base.errors import InputError, InputWarning
from cellmri.base.files import sha256, write_text, writing
from cellmri.base.runs import claim_run, finish_run, open_run
from cellmri.base.tables import write_table
from cellmri.cells.formats import read_lineage, write_lineages
from cellmri.cells.lineage import sketch
from cellmri.cells.simulate import Simulation, simulate_embryos


def leaves(group, words=()):
    for name, command in group.commands.items():
        yield from leaves(command, (*words, name)) if isinstance(command, click.Group) else [((*words, name), command)]


def kind(parameter):
    return parameter.metavar or parameter.human_readable_name


OUTPUTS = [
    pytest.param(words, command, one, id=f"{' '.join(words)} {one.name}")
    for words, command in leaves(main)
    for one in command.params
    if one.type is NEW
]
REPLACED = [
    output for output in OUTPUTS if kind(output.values[2]) not in ("RUN", "NEW_RUN", "BANK", "DIR", "FILE.jsonl")
]


def typed(words, command, output, target, source):
    """The shortest command line that aims this output at `target`. Every input is `source`."""
    line = list(words)
    for one in command.params:
        if one is output or one.required:
            value = target if one is output else source.with_name(f"{one.name}.csv") if one.type is NEW else source
            line += [value] if isinstance(one, click.Argument) else [one.opts[0], value]
    return line


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("source.csv").write_text("an input, which no command gets as far as reading")
    Path("mine.csv").write_text("a month of work")
    return tmp_path / "mine.csv"


def toy_run(folder, epochs=1, finished=True):
    with claim_run(folder, "toy", "toy", f"[toy]\nepochs = {epochs}\n", "data", {}) as run:
        write_text(folder / "fold_0/notes.txt", f"{epochs} epochs")
        return finish_run(run) if finished else run


def test_every_path_is_declared_an_input_or_an_output():
    paths = [one for _, command in leaves(main) for one in command.params if isinstance(one.type, click.Path)]
    assert all(one.type.exists or one.type is NEW for one in paths) and len(REPLACED) > 10
    assert all(one.type is NEW for _, command in leaves(main) for one in command.params if one.name == "out")


@pytest.mark.parametrize(("words", "command", "output"), REPLACED)
def test_no_command_starts_on_an_output_that_is_the_users_or_an_input(cli, mine, words, command, output):
    source = mine.with_name("source.csv")
    assert "--overwrite" in cli(*typed(words, command, output, mine, source), fails=True)
    assert "overwrite the input" in cli(*typed(words, command, output, mine, mine), "--overwrite", fails=True)
    assert mine.read_text() == "a month of work"


@pytest.mark.parametrize(("words", "command", "output"), OUTPUTS)
def test_no_command_writes_into_a_finished_run(cli, mine, words, command, output):
    run = toy_run(mine.parent / "run").path
    before = sha256(run)
    assert "never changes" in cli(*typed(words, command, output, run / "new.csv", mine), "--overwrite", fails=True)
    assert sha256(run) == before


def test_every_command_that_is_given_a_path_can_be_told_how_to_read_tables():
    for words, command in leaves(main):
        flags = {flag for one in command.params for flag in one.opts}
        assert {"--sheet", "--encoding", "--column"} <= flags or all(
            one.type is not EXISTING for one in command.params
        ), words


@pytest.mark.parametrize("name", sorted(cellmri._HOMES))
def test_the_short_api_checks_its_outputs_before_the_work(mine, simulated, name):
    function = getattr(cellmri, name)
    parameters = inspect.signature(function).parameters
    needed = [one.name for one in parameters.values() if one.default is one.empty and one.kind < one.VAR_KEYWORD]
    needed = [one for one in needed if parameters[one].kind is not inspect.Parameter.VAR_POSITIONAL]
    outputs = {"out", "table", "plot", "dropped", "masks_out"} & set(parameters)
    assert "overwrite" in parameters or not outputs
    for output in outputs if name not in ("train", "cells_oof", "knee_oof", "blend", "measure") else ():
        given = {one: "new.csv" if one == "out" else "source.csv" for one in needed}
        given |= {"b": "source.csv"} if "b" in parameters else {}
        given |= {"movie": simulated / "embryo0_0.zarr"} if "movie" in needed else {}
        with pytest.raises(InputError, match="overwrite=True"):
            named = {"plot": "mine.png", "masks_out": "mine.tif"}.get(output)
            function(**given | {output: shutil.copy(mine, named) if named else mine})
    assert mine.read_text() == "a month of work"


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    simulation = Simulation(shape=(4, 1, 64, 64), annotated=1)
    return simulate_embryos(tmp_path_factory.mktemp("cells") / "data", simulation, embryos=2, videos=1)


def test_the_annotation_beside_a_movie_is_kept_until_the_user_insists(cli, simulated, tmp_path):
    data = shutil.copytree(simulated, tmp_path / "data")
    movie, truth = data / "embryo0_0.zarr", data / "embryo0_0.geff"
    before, track = sha256(truth), ("cells", "track", movie, "--out", truth)
    assert "--overwrite" in cli(*track, fails=True) and sha256(truth) == before
    cli(*track, "--overwrite")
    assert sha256(truth) != before
    cli(*track)  # Now it is ours.
    (truth / "notes.txt").write_text("frame 3 is blurred")
    assert "would be lost" in cli(*track, fails=True) and (truth / "notes.txt").exists()


def test_a_file_in_a_truth_folder_is_an_input_even_if_cellmri_wrote_it(cli, tmp_path):
    for side in ("pred", "truth"):
        write_lineages(sketch("0:0 1:0"), tmp_path / side / "a.csv")
    score = ("cells", "score", tmp_path / "pred", tmp_path / "truth", "--table", tmp_path / "truth/a.csv")
    assert "input folder" in cli(*score, "--overwrite", fails=True)
    assert len(read_lineage(tmp_path / "truth/a.csv")) == 2


def test_a_result_may_be_made_again_in_the_folder_that_it_came_from(tmp_path):
    for text in ("first", "second"):
        with writing(tmp_path / "result.csv", inputs=[tmp_path]):
            write_text(tmp_path / "result.csv", text)
    assert (tmp_path / "result.csv").read_text() == "second"


@pytest.mark.parametrize("option", ["--ids", "--findings", "--metadata", None])
def test_predictions_are_not_written_over_an_input(cli, tmp_path, option):
    (scans := tmp_path / "scans").mkdir()
    (table := scans / "train.csv" if option is None else tmp_path / "test.csv").write_text("id\n1.2.3\n")
    given = [option, table] * bool(option)
    said = cli("knee", "predict", scans, "--model", scans, *given, "--out", table, "--overwrite", fails=True)
    assert "would overwrite" in said and table.read_text() == "id\n1.2.3\n"


def test_dropped_detections_go_neither_over_the_curation_nor_over_the_lineage(cli, mine):
    link = ("cells", "link", "source.csv", "--out", "new.csv", "--overwrite")
    assert "overwrite the input" in cli(*link, "--keep", mine, "--dropped", mine, fails=True)
    assert "overwrite another" in cli(*link, "--dropped", "new.csv", fails=True)


@pytest.mark.parametrize("spelling", ["real/../real/reports.csv", "link/reports.csv", "soft.csv", "hard.csv", "real"])
def test_readings_are_not_written_over_the_reports_by_any_name(cli, tmp_path, spelling):
    (tmp_path / "real").mkdir()
    table, text = tmp_path / "real/reports.csv", "study,Report\na,Large effusion.\n"
    table.write_text(text)
    (tmp_path / "link").symlink_to(tmp_path / "real")
    (tmp_path / "soft.csv").symlink_to(table)
    (tmp_path / "hard.csv").hardlink_to(table)
    assert "would overwrite" in cli("knee", "read", table, "--out", tmp_path / spelling, "--overwrite", fails=True)
    assert table.read_text() == text


def test_corrected_readings_are_kept_and_untouched_ones_replaced(cli, tmp_path):
    (tmp_path / "reports.csv").write_text("study,Report\na,Large effusion.\n")
    read = ("knee", "read", tmp_path / "reports.csv", "--out", out := tmp_path / "readings.csv")
    cli(*read)
    os.utime(out)
    cli(*read)
    out.write_text(corrected := out.read_text().replace("positive", "negative"))
    assert "would be lost" in cli(*read, fails=True) and out.read_text() == corrected


def test_a_finished_run_is_changed_by_no_notebook_and_no_rerun(simulated, no_kernels, tmp_path):
    from cellmri.app.batch import run_notebook

    options = {"recipe": "blobs", "final": False, "say": str}
    run = cells_oof(simulated, tmp_path / "run", **options).run.path
    before = sha256(run)
    run_notebook("cells_report", tmp_path / "report.ipynb", run=run)
    with pytest.raises(InputError, match="never changes"):
        run_notebook("cells_fold", tmp_path / "fold.ipynb", run=run, fold=0)
    with pytest.warns(InputWarning, match="without a final model"):
        cells_oof(simulated, run, **options | {"final": True})
    assert sha256(run) == before


def test_the_last_fold_brings_the_final_model(simulated, no_kernels, tmp_path):
    for fold, finished in ((1, False), (0, True)):
        run = cells_oof(simulated, tmp_path / "run", recipe="blobs", fold=fold, say=str).run
        assert run.finished == run.step(None).done == finished


def test_overwrite_restarts_an_unfinished_run_and_spares_a_finished_one(tmp_path):
    toy_run(run := tmp_path / "runs/a", finished=False)
    with writing(overwrite=True):
        toy_run(run, epochs=2)
        with pytest.raises(InputError, match="was made with epochs = 2"):
            toy_run(run, epochs=3)
        for replace in (toy_run, lambda folder: write_lineages(sketch("0:0"), folder, "geff")):
            with pytest.raises(InputError, match="never changes"):
                replace(run.parent)
    assert open_run(run).finished and (run / "fold_0/notes.txt").read_text() == "2 epochs"


def test_what_cannot_be_written_is_refused_before_the_work(mine):
    os.mkfifo("pipe")
    for path, cause in (("pipe", "a device or a pipe"), (mine / "a.csv", "not a folder"), (".", "working in")):
        with pytest.raises(InputError, match=cause), writing(path, overwrite=True):
            pytest.fail("The work began.")
    Path("empty.csv").touch()
    write_table(pd.DataFrame({"a": [1]}), "empty.csv")


def test_a_full_disk_is_one_error_whichever_library_meets_it(tmp_path):
    script = """
import gc, resource, signal, numpy, pandas, safetensors.numpy
from cellmri.base.files import atomic
from cellmri.base.tables import write_table
def tensors(name):
    with atomic(name) as draft:
        safetensors.numpy.save_file({"a": numpy.zeros(9999)}, draft)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for name in ("a.safetensors", "short.xlsx", "a.xlsx", "a.csv.gz"):
    try:
        rows = 1 if "short" in name else 9999
        tensors(name) if "tensors" in name else write_table(pandas.DataFrame({"a": range(rows)}), name)
    except OSError as error:
        print(error.filename.endswith(name), error.strerror)
    gc.collect()
"""
    ended = subprocess.run([sys.executable, "-Bc", script], cwd=tmp_path, capture_output=True, text=True)
    assert ended.stdout == "True File too large. Make room, and run it again\n" * 4 and ended.stderr == ""
    assert not any(tmp_path.iterdir())
