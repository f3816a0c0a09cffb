"""Notebooks in real kernels."""

import nbformat
import psutil
import pytest

from cellmri.app.batch import run_notebook
from cellmri.base.errors import InputError
from cellmri.base.kernels import kernel_pool
from cellmri.base.workers import map_tasks


@pytest.fixture
def run(tmp_path):
    """Execute some code as a notebook, in a folder of this name. Returns the kernel's process id and the outputs."""
    cells = [
        nbformat.v4.new_code_cell("code = ''", metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell("import os; print(os.getpid())"),
        nbformat.v4.new_code_cell("exec(code)"),
    ]
    kernel = {"name": "python3", "language": "python", "display_name": "Python 3"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), tmp_path / "{any}.ipynb")

    def execute(name, code="", **misspelt):
        run_notebook(tmp_path / "{any}.ipynb", tmp_path / name / "fold.ipynb", code=code, **misspelt)
        *_, process, result = nbformat.read(tmp_path / name / "fold.ipynb", as_version=4).cells
        return int(process.outputs[0].text), [output.text for output in result.outputs]

    return execute


def test_kernels_serve_one_notebook_after_another_until_one_fails(run):
    with kernel_pool():
        first, _ = run("run {fold}", "model = 1")
        assert run("second", "print('model' in globals())") == (first, ["False\n"])
        with pytest.raises(InputError, match="ZeroDivisionError"):
            run("third", "1 / 0")
        assert not psutil.pid_exists(first)
        with pytest.raises(InputError, match="died, perhaps out of memory"):
            run("fourth", "os._exit(9)")
        last, _ = run("third")
    assert not psutil.pid_exists(last)


def test_notebooks_run_side_by_side_in_a_process_that_has_run_one(run, tmp_path):
    """A second run in one script does this: its folds follow the first run's report."""
    meet = f"import time; os.mkdir(os.path.join({str(tmp_path)!r}, 'here', str(os.getpid())))\n"
    meet += f"while len(os.listdir({str(tmp_path / 'here')!r})) < 2: time.sleep(0.01)"
    (tmp_path / "here").mkdir()
    with kernel_pool():
        first, _ = run("report")
        processes = {process for process, _ in map_tasks(lambda name: run(name, meet), ["fold_0", "fold_1"], None, 2)}
    assert len(processes) == 2 and first in processes


def test_a_folds_progress_reaches_the_log_and_stays_out_of_its_notebook(run, capsys, monkeypatch):
    monkeypatch.setenv("CELLMRI_PROGRESS", "0.1")
    code = (
        "import time\nfrom cellmri.base.workers import progress\nfor _ in progress(range(9), 'Epochs'): time.sleep(0.1)"
    )
    assert run("fold_3", code)[1] == []
    log = capsys.readouterr().err
    assert "[cellmri] fold_3: Epochs" in log and "/9, about 1 s left" in log


def test_a_misspelt_parameter_is_refused(run):
    with pytest.raises(InputError, match="Did you mean 'code'"):
        run("any", coda="")
