"""The notebooks read in order: what one exports depends on earlier ones only, also inside functions."""

import re
from pathlib import Path

import grimp

NBS = Path(__file__).parents[1] / "nbs"
LAYERS = ["base", "evidence", "cells", "knee", "app"]
SCRIPTS = [
    path
    for layer in LAYERS
    for path in sorted((NBS / layer).rglob("[0-9]*.py"))
    if ".ipynb_checkpoints" not in path.parts
]


def module_of(script):
    return "cellmri." + re.sub(r"\b\d+_", "", ".".join(script.relative_to(NBS).with_suffix("").parts))


def test_a_module_is_named_after_its_notebook():
    for script in SCRIPTS:
        assert f"#| default_exp {module_of(script).removeprefix('cellmri.')}\n" in script.read_text(encoding="utf-8")


def test_no_module_imports_a_later_one():
    graph = grimp.build_graph("cellmri", cache_dir=None)
    place = {module_of(script): number for number, script in enumerate(SCRIPTS)}
    later = [
        (module, imported)
        for module in place
        for imported in graph.find_modules_directly_imported_by(module)
        if place.get(imported, -1) > place[module]
    ]
    assert not later


def test_a_folder_can_be_taken_in_at_a_glance():
    for folder in {script.parent for script in SCRIPTS}:
        assert len({entry.stem for entry in folder.glob("[0-9]*")}) <= 35, folder
