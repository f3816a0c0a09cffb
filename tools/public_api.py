"""Print what users may rely on: the commands, the settings keys, and the names that the README and the guides show.

`python tools/public_api.py > tests/public_api.txt` records additions. A line may grow, but never lose or reorder a part.
"""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import click

import cellmri
from cellmri.app.cli import main
from cellmri.base.settings import flatten
from cellmri.cells.recipes import cell_recipe
from cellmri.knee.recipes import knee_recipe

ROOT = Path(__file__).resolve().parents[1]


def commands(command: click.Command, name: str) -> Iterator[str]:
    arguments = [str(part.name).upper() for part in command.params if isinstance(part, click.Argument)]
    flags = [
        flag for part in command.params if isinstance(part, click.Option) for flag in part.opts + part.secondary_opts
    ]
    yield f"{name}: {' '.join([*arguments, '*', *sorted(flags)])}"
    for word, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from commands(subcommand, f"{name} {word}")


def parameters(thing: Any) -> str:
    """Those that may be positional, in order; then `*` and the keywords. An `=` marks one with a default."""
    given = [part for part in inspect.signature(thing).parameters.values() if part.name != "self"]
    words = [
        (part, part.name + "=" * (part.default is not part.empty or part.kind is part.VAR_KEYWORD)) for part in given
    ]
    keywords = sorted(word for part, word in words if part.kind >= part.KEYWORD_ONLY)
    return " ".join([*(word for part, word in words if part.kind < part.KEYWORD_ONLY), "*", *keywords])


def names(thing: Any, name: str) -> Iterator[str]:
    has_parameters = inspect.isroutine(thing) or (inspect.isclass(thing) and not issubclass(thing, BaseException))
    yield f"{name}: {parameters(thing) if has_parameters and not isinstance(thing, cached_property) else '*'}"
    if inspect.isclass(thing):
        own = {field.name for field in fields(thing)} if is_dataclass(thing) else set()
        for member in sorted(member for member in vars(thing).keys() - own if not member.startswith("_")):
            yield from names(getattr(thing, member), f"{name}.{member}")


def shown() -> list[str]:
    """The dotted names of the short API, and of what the README and the guides import or spell out."""
    pages = [ROOT / "README.md", *(ROOT / "nbs" / "guides").glob("*.py")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages if page.stem != "contributing")
    imports = re.findall(r"from (cellmri[\w.]*) import (\([^)]*\)|[\w, ]+)", text)
    found = {f"{module}.{name}" for module, names in imports for name in re.findall(r"\w+", names)}
    found |= set(re.findall(r"(?<![\w./])(?<!from )cellmri(?:\.\w+){3,}", text))
    return sorted(found | {f"cellmri.{name}" for name in dir(cellmri)})


def surface() -> Iterator[str]:
    yield from commands(main, "cellmri")
    for task, recipe in (("cells", cell_recipe()), ("knee", knee_recipe())):
        yield from (f"{task} setting {key}: *" for key in flatten(recipe))
    for name in shown():
        if not inspect.ismodule(thing := pkgutil.resolve_name(name)):
            yield from names(thing, name)


if __name__ == "__main__":
    print("\n".join(surface()))
