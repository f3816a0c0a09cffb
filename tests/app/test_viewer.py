"""Proofreading: the decisions by themselves, and the viewer in JupyterLab in a real browser."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import nbformat
import numpy as np
import pytest
import tifffile

import cellmri
from cellmri.app.proofreading.proofreader import Proofreader
from cellmri.base.errors import InputError
from cellmri.cells.formats import read_lineage
from cellmri.cells.lineage import sketch

ROWS = sketch("0:10 1:10 2:10 3:10", "0:20 1:20 2:20 3:20", "0:60 1:60 2:60 3:60")


def at(t, x):
    return np.array([t, 0, 0, x], dtype=float)


def links(lineage):
    return {(int(lineage.frames[b]), *lineage.positions[[a, b], 2].round().tolist()) for a, b in lineage.edges}


def test_each_decision_is_saved_can_be_undone_and_survives_a_restart(tmp_path):
    session, states = Proofreader(file := tmp_path / "corrections.csv", ROWS), []
    for decide in (
        lambda: session.set_parent(at(2, 10), at(1, 20)),
        lambda: session.set_parent(at(2, 10), at(1, 60)),
        lambda: session.divide(at(1, 60), at(2, 60), at(2, 80)),
        lambda: session.reject(3, 2),
        lambda: session.delete_track(4),
    ):
        states.append(links(session.lineage))
        decide()
        assert links(Proofreader(file, ROWS).lineage) == links(session.lineage) != states[-1]
    solved = session.solve()
    assert (
        {(2, 60, 60), (2, 60, 80)} <= links(solved) and (3, 10, 10) not in links(solved) and 20 not in solved.positions
    )
    assert links(cellmri.link(ROWS.to_frame(), keep=file)) == links(solved)
    assert links(read_lineage(file)) == {(2, 60, 60), (2, 60, 80)}
    with pytest.raises(InputError, match="--overwrite"):
        cellmri.review(ROWS, out=file)
    for state in reversed(states):
        (session := Proofreader(file, ROWS)).undo()
        assert links(session.lineage) == state


def test_another_table_is_not_written_to(tmp_path):
    ROWS.to_frame().to_csv(tmp_path / "truth.csv", index=False)
    with pytest.raises(InputError, match="not a table of corrections"):
        Proofreader(tmp_path / "truth.csv", ROWS)


def test_ends_are_asked_last_and_a_verified_rival_leaves_them_in_no_doubt(tmp_path):
    near = sketch("0:10 1:11 2:12 3:12", "0:14 1:13", "0:40 1:41 2:40 3:41", "0:70 1:71 2:70 3:71")
    session = Proofreader(tmp_path / "corrections.csv", near)
    assert session.doubts["event"].iloc[-1] == "ends" and session.doubts["confidence"].iloc[-1] < 0.8
    session.set_parent(at(2, 12), at(1, 11))
    session.set_parent(at(3, 12), at(2, 12))
    session.solve()
    assert session.doubts.query("event == 'ends'")["confidence"].min() > 0.95


def test_training_on_corrections(tmp_path, shared, no_kernels):
    masks = tifffile.imread(shared / "data/epidermis/masks.tif")[:5, :200, :200]
    session = Proofreader(tmp_path / "corrections.csv", masks=masks, pixels=True)
    for row, parent in session.doubts.query("event == 'link'")[["row", "parent_row"]].to_numpy()[:3]:
        session.accept(row, parent)
    trained = session.train(tmp_path / "run")
    assert (trained.edge_data["status"] == "curated").sum() == 3 and (tmp_path / "run/final").is_dir()


def nuclei():
    """Nine nuclei that creep to the right; the middle one divides after frame 2."""
    places = [
        [(y, x + t) for y in (20, 60, 100) for x in (20, 60, 100) if t < 3 or (y, x) != (60, 60)] for t in range(6)
    ]
    places = [cells + [(49, 60 + t), (71, 60 + t)] * (t > 2) for t, cells in enumerate(places)]
    grid, rng = np.moveaxis(np.indices((121, 121)), 0, -1)[..., None, :], np.random.default_rng(0)
    return np.stack([rng.poisson(20 + 200 * np.exp(-np.square(grid - cells).sum(-1) / 32).sum(-1)) for cells in places])


@pytest.fixture
def lab(tmp_path):
    """A page of our own JupyterLab, on the loopback, showing the viewer."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    np.save(tmp_path / "movie.npy", nuclei())
    code = "from cellmri.app.viewer import proofread\nproofread('corrections.csv', movie='movie.npy', axes='tyx', pixels=True)"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "day.ipynb")
    folders = {name: str(tmp_path / name) for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")}
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
    ]
    options += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.expose_app_in_browser=True",
    ]
    environment = os.environ | folders | {"JUPYTER_TOKEN": (token := secrets.token_hex())}
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=environment)
    try:
        while not (started := list((tmp_path / "JUPYTER_RUNTIME_DIR").glob("jpserver-*-open.html"))):
            assert server.poll() is None
            time.sleep(0.2)
        port = json.loads(started[0].with_name(f"jpserver-{server.pid}.json").read_text())["port"]
        with sync_playwright() as driver:
            page = driver.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1600, "height": 900})
            page.set_default_timeout(120_000)
            page.goto(f"http://127.0.0.1:{port}/lab/tree/day.ipynb?token={token}")
            kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
            page.wait_for_function(f"{kernel}?.connectionStatus == 'connected'")
            page.evaluate(
                "jupyterapp.shell.currentWidget.sessionContext.ready.then(() => jupyterapp.commands.execute('notebook:run-all-cells'))"
            )
            page.locator(".cellmri-viewer .scene").wait_for()
            yield page
    finally:
        server.terminate()
        server.wait()


def test_from_annotation_to_a_corrected_lineage_in_a_browser(tmp_path, lab):
    def settled():
        lab.locator(".cellmri-viewer:not([aria-busy])").wait_for()
        return lab.locator(".cellmri-viewer").inner_text()

    def press(key):
        lab.locator(".cellmri-viewer").press(key)
        return settled()

    def click(y, x):
        left, top, width, _ = map(float, lab.locator(".scene").get_attribute("viewBox").split())
        lab.locator(".scene").click(position={"x": 480 * (x - left) / width, "y": 480 * (y - top) / width})
        return settled()

    assert "Click the cell in each frame" in press("c")
    for t in range(3):
        click(60, 60 + t)
    press("d")
    click(49, 63)
    assert "5 cells, 1 divisions" in click(71, 63)
    lab.screenshot(path=tmp_path / "annotated.png")
    assert read_lineage(tmp_path / "corrections.csv").child_counts.tolist() == [1, 1, 2, 0, 0]

    lab.get_by_role("button", name="Solve again").click()
    assert "57 cells, 1 divisions" in settled() and "Errors probably left" in settled()
    lab.screenshot(path=tmp_path / "solved.png")
    judged = len((tmp_path / "corrections.csv").read_text().splitlines())
    press("r")
    assert "no" in (tmp_path / "corrections.csv").read_text().splitlines()[judged].split(",")
    assert "Undone" in press("u") and len((tmp_path / "corrections.csv").read_text().splitlines()) == judged
    assert "57 cells" not in press("x")
    assert "Solved again" in press("s") and "57 cells" not in settled()

    def window():
        return np.array(lab.locator(".scene").get_attribute("viewBox").split(), dtype=float)

    before = window()
    lab.locator(".scene").hover()
    lab.mouse.wheel(0, -100)
    lab.wait_for_function(f"document.querySelector('.scene').viewBox.baseVal.width < {0.8 * before[2]}")
    before, corner = window(), lab.locator(".scene").bounding_box()
    lab.mouse.move(corner["x"] + 100, corner["y"] + 100)
    lab.mouse.down()
    lab.mouse.move(corner["x"] + 220, corner["y"] + 100)
    lab.mouse.up()
    assert settled() and np.allclose(window() - before, [-before[2] / 4, 0, 0, 0], atol=0.5)
    assert lab.locator(".jp-Cell").count() == 1  # JupyterLab's own keys (a, b, x) did not fire.
