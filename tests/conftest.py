import os
import random
import re
from contextlib import contextmanager, redirect_stdout
from importlib.resources import files
from io import StringIO
from pathlib import Path
from threading import RLock

import pytest
from click.testing import CliRunner
from hypothesis import settings

from cellmri.app.cli import main

SHARED = Path(__file__).resolve().parents[2] / "shared"
if SHARED.is_dir():
    os.environ.setdefault("CELLMRI_DATA", str(SHARED / "data"))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_ledger(tmp_path_factory):
    """Tests leave the user's ledger and cache alone."""
    os.environ["CELLMRI_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["CELLMRI_LEDGER"] = str(tmp_path_factory.mktemp("ledger"))
    os.environ["CELLMRI_CODE"] = str(tmp_path_factory.mktemp("code"))
    os.environ["CELLMRI_KEY"] = str(tmp_path_factory.mktemp("config") / "key")
    os.environ["CELLMRI_PROGRESS"] = "0"


@pytest.fixture(scope="session")
def without_kernels():
    """`with without_kernels() as executed:` runs the run notebooks' own cells in this process, one notebook at a time.

    A fold's report stops once it has gathered `oof/`, unless `whole_reports`. `executed` lists (notebook, parameters).
    """
    import nbformat

    from cellmri.app import batch

    @contextmanager
    def block(whole_reports=False):
        executed, turn = [], RLock()

        def execute(notebook, out, parameters, environment, cwd):
            source = notebook if Path(notebook).suffix else files("cellmri") / "runs" / f"{notebook}.ipynb"
            given = {name: str(value) if isinstance(value, Path) else value for name, value in parameters.items()}
            names, brief = {}, not whole_reports and notebook in ("cells_report", "knee_report")
            brief = brief and not Path(given["run"], "oof").exists()
            with turn, redirect_stdout(StringIO()):
                for cell in nbformat.read(source, as_version=4).cells:
                    if cell.cell_type == "code":
                        exec(cell.source, names)
                        names |= given if "parameters" in cell.metadata.get("tags", ()) else {}
                        if brief and Path(given["run"], "oof").exists():
                            break
            out.parent.mkdir(parents=True, exist_ok=True)
            nbformat.write(nbformat.v4.new_notebook(), out)
            executed.append((notebook, parameters))

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(batch, "_execute", execute)
            yield executed

    return block


@pytest.fixture
def no_kernels(without_kernels):
    """`without_kernels` for the whole of one test."""
    with without_kernels() as executed:
        yield executed


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and known answers beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the real data and known answers (../shared) are not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def cli():
    """Run a command and return its output. With `fails`, it must end in a message and a non-zero status."""

    def run(*arguments, fails=False):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result.output

    return run


@pytest.fixture
def damaged():
    """Damage a file afresh before each turn of a loop: bytes changed, dropped, repeated or cut off. FUZZ sets how often."""

    def turns(path):
        rng, whole = random.Random(0), path.read_bytes()
        for turn in range(int(os.environ.get("FUZZ", 25))):
            content = bytearray(whole)
            for _ in range(rng.randint(1, 3)):
                at, span = rng.randrange(len(whole)), rng.choice([0, 1, 1, 2, 8, len(whole)])
                pieces = [b"", rng.randbytes(1), content[rng.randrange(len(whole)) :][:12], b"9" * 20, b"nan"]
                content[at : at + span] = rng.choice([*pieces, *(bytes([sign]) for sign in b'\n\t,;"-.0 :=')])
            path.write_bytes(content)
            yield turn

    return turns


@pytest.fixture(scope="session")
def guide_commands():
    """The lines of a guide's `sh` blocks."""

    def lines(name):
        text = (Path(__file__).parents[1] / "nbs" / "guides" / f"{name}.py").read_text(encoding="utf-8")
        return re.findall(r"^# (.+)$", "".join(re.findall(r"# ```sh\n(.*?)# ```", text, re.S)), re.M)

    return lines
