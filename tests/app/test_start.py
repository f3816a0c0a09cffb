"""Short commands load no heavy library that they do not use."""

import subprocess
import sys

import pytest

from cellmri.knee.phantom import write_phantom

HEAVY = {"torch", "matplotlib", "seaborn", "sklearn", "scipy.stats", "zarr", "geff", "networkx", "papermill", "numba"}
SCRIPT = """
import sys
from cellmri.app.cli import main
main(standalone_mode=False)
print(*sys.modules)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("start")
    (folder / "lineage.csv").write_text("id,t,y,x,parent\n0,0,0,0,-1\n1,1,0,0,0\n")
    (folder / "labels.csv").write_text("study,ACL\n" + "".join(f"s{row},{row % 2}\n" for row in range(8)))
    (folder / "reports.csv").write_text("study,Report\na,Large effusion.\n")
    write_phantom(folder / "knees", 1, test_studies=0, experts=0, pixels=24)
    return folder


@pytest.mark.parametrize(
    "line",
    [
        "cells score lineage.csv lineage.csv",
        "auc labels.csv labels.csv",
        "knee read reports.csv --out readings.csv",
        "knee inspect knees/train_series",
    ],
)
def test_a_short_command_imports_nothing_heavy(folder, line):
    ended = subprocess.run([sys.executable, "-c", SCRIPT, *line.split()], cwd=folder, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert not HEAVY & set(ended.stdout.splitlines()[-1].split())
