"""Small mistakes that end in a message, and leave nothing behind."""

import pandas as pd
import pytest

from cellmri.app.cells_oof import cells_oof, train
from cellmri.app.cells_policy import cells_policy
from cellmri.base.errors import InputError
from cellmri.base.runs import claim_run
from cellmri.cells.lineage import sketch
from cellmri.cells.nets.settings import NetworkSettings
from cellmri.cells.outside import promotion_table
from cellmri.cells.repair.edits import apply_edits
from cellmri.cells.results.policy_runs import held_out_videos
from cellmri.cells.runs import CellRun


@pytest.mark.parametrize(
    ("command", "message"),
    [(cells_oof, "no annotated video"), (train, "no annotated video"), (cells_policy, "not a run folder")],
)
def test_an_empty_folder(tmp_path, command, message):
    with pytest.raises(InputError, match=message):
        command(tmp_path, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_an_unfinished_run_has_no_held_out_videos(tmp_path):
    with claim_run(tmp_path, "cells", "events", "[events]\n", "data", {}) as run:
        (run.path / "folds.csv").write_text("embryo,video,fold\n")
        with pytest.raises(InputError, match="is not finished"):
            held_out_videos(CellRun(tmp_path))


def test_two_folders_of_lineages_bring_no_truth():
    with pytest.raises(InputError, match="One must be"):
        promotion_table("old", "new")


def test_an_edit_of_an_absent_edge():
    with pytest.raises(InputError, match="row 0 cannot be made: there is no such edge"):
        apply_edits(sketch("0:20 1:20"), pd.DataFrame([{"kind": "remove_edge", "source": 1, "target": 0}]))


def test_heads_that_do_not_divide_the_width():
    with pytest.raises(InputError, match="must divide"):
        NetworkSettings(link_width=30)
