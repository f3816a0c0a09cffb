import pytest

from cellmri.base.errors import InputError
from cellmri.base.runs import claim_run
from cellmri.cells.recipes import cell_recipe


def test_a_misspelt_setting_suggests_the_nearest():
    with pytest.raises(InputError, match=r"Did you mean 'link\.max_gap'"):
        cell_recipe("events", None, ["events.link.max_gaps=3"])


def test_a_misspelling_in_a_sweep_is_found_before_anything_is_made(cli, tmp_path):
    said = cli("sweep", "cells", tmp_path, "--out", tmp_path / "bank", "--vary=link.max_gaps=1,2", fails=True)
    assert "Did you mean" in said and not (tmp_path / "bank").exists()


def test_a_run_says_what_differs(tmp_path):
    with claim_run(tmp_path, "toy", "short", "[short]\nepochs = 2\n", "data", {"data": "a1"}):
        pass
    longer = claim_run(tmp_path, "toy", "short", "[short]\nepochs = 3\n", "data", {"data": "b2"})
    with pytest.raises(InputError, match="was made with epochs = 2, other data"), longer:
        pass
