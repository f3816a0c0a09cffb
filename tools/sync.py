"""Carry edits one way: script (`nbs/**/*.py`) -> notebook (`.ipynb`) -> module (`cellmri/`).

Cell ids come from cell text and stored outputs are kept, so a fresh clone rebuilds byte for byte.
With `--check`, nothing is written and any disagreement is an error.
"""

import hashlib
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import jupytext
import nbformat
from nbdev.export import nb_export
from nbformat import NotebookNode

ROOT = Path(__file__).resolve().parents[1]
NBS, PACKAGE = ROOT / "nbs", ROOT / "cellmri"
LAYERS = ("base", "evidence", "cells", "knee", "app")
KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


def digest(*cells: NotebookNode) -> str:
    text = repr([(cell.cell_type, cell.source.strip()) for cell in cells if cell.source.strip()])
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def files_under(folder: Path, pattern: str = "*") -> list[Path]:
    hidden = {"__pycache__", ".ipynb_checkpoints"}
    return sorted(path for path in folder.rglob(pattern) if path.is_file() and not hidden & set(path.parts))


def paired_notebook(script: Path) -> NotebookNode:
    """The notebook of a script, with the outputs that its unchanged cells already have."""
    notebook: NotebookNode = jupytext.read(script, fmt="py:percent")
    path, stored = script.with_suffix(".ipynb"), {}
    if path.exists():
        old = nbformat.read(path, as_version=4)
        if digest(*old.cells) not in (old.metadata.get("synced"), digest(*notebook.cells)):
            name = path.relative_to(ROOT)
            sys.exit(f"{name} holds an edit that its script lacks. Run `jupytext --to py:percent {name}` or delete it.")
        stored = {digest(cell): cell for cell in old.cells}
    repeats: Counter[str] = Counter()
    for cell in notebook.cells:
        key = digest(cell)
        cell.id = f"{key}-{repeats[key]}" if repeats[key] else key
        repeats[key] += 1
        cell.metadata = {"tags": cell.metadata["tags"]} if "tags" in cell.metadata else {}
        if cell.cell_type == "code" and key in stored:
            cell.outputs, cell.execution_count = stored[key].outputs, stored[key].execution_count
    notebook.metadata = {"kernelspec": KERNEL, "synced": digest(*notebook.cells)}
    return notebook


def package_files(notebooks: list[Path]) -> dict[Path, bytes]:
    """Modules exported by nbdev, and the data files and run notebooks that ship beside them."""
    files = {PACKAGE / "py.typed": b""}
    files |= {PACKAGE / name: (ROOT / name).read_bytes() for name in ("settings.ini", "data_manifest.yaml")}
    shipped = [path for layer in LAYERS for path in files_under(NBS / layer) if path.suffix not in (".py", ".ipynb")]
    files |= {
        PACKAGE / path.relative_to(NBS): path.read_bytes() for path in shipped + files_under(NBS / "runs", "*.ipynb")
    }
    # Beside the real package, so that the relative paths that nbdev writes into the modules are right.
    with TemporaryDirectory(dir=ROOT, prefix=".export") as scratch:
        for notebook in notebooks:
            if notebook.relative_to(NBS).parts[0] in (*LAYERS, "reference.ipynb"):
                nb_export(str(notebook), scratch)
        for module in files_under(Path(scratch), "*.py"):
            files[PACKAGE / module.relative_to(scratch)] = module.read_bytes()
            files.setdefault(PACKAGE / module.relative_to(scratch).with_name("__init__.py"), b"")
    return files


def update(wanted: dict[Path, bytes], present: list[Path], check: bool) -> None:
    changed = [path for path, content in wanted.items() if not path.exists() or path.read_bytes() != content]
    stale = [path for path in present if path not in wanted]
    if check and changed + stale:
        sys.exit(
            "Out of step; run `make sync`:\n" + "\n".join(f"  {path.relative_to(ROOT)}" for path in changed + stale)
        )
    for path in changed:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(wanted[path])
    for path in stale:
        path.unlink()


def main(check: bool) -> None:
    notebooks = {
        script.with_suffix(".ipynb"): (nbformat.writes(paired_notebook(script)) + "\n").encode()
        for script in files_under(NBS, "*.py")
    }
    for orphan in set(files_under(NBS, "*.ipynb")) - set(notebooks):
        sys.exit(f"{orphan.relative_to(ROOT)} has no script. Pair it with `jupytext --to py:percent`, or delete it.")
    update(notebooks, [], check)
    update(package_files(list(notebooks)), files_under(PACKAGE), check)


if __name__ == "__main__":
    main(check="--check" in sys.argv)
