# %% [markdown]
# # Recipes
#
# A recipe is a named section of `settings.ini`. Each task describes its settings as a frozen dataclass, whose nested parts become
# dotted keys, and the section lists only what differs from the defaults:
#
# ```ini
# [patient]
# extends = events
# link.max_gap = 1
# ```
#
# Three sources are laid over each other: the recipes that ship with the package, the user's file, and `--set section.key=value`.
# A misspelt key would silently run the wrong experiment, so it is an error.

# %%
#| default_exp base.settings

# %%
#| exporti
import configparser
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from cellmri.base.errors import InputError, did_you_mean

Settings = TypeVar("Settings")

# %% [markdown]
# ## From text to types
#
# pydantic converts each value to its field's type, and enforces any bounds given with `Annotated`. Tuples are written with commas,
# and an optional value is left empty or set to `auto` or `none`. The usual bounds have names.

# %%
#| export
Count = Annotated[int, Field(ge=0)]
Size = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Chance = Annotated[float, Field(gt=0, lt=1)]


def flatten(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Every setting by its dotted key."""
    flat: dict[str, Any] = {}
    for field in fields(settings):
        value = getattr(settings, field.name)
        flat |= flatten(value, f"{prefix}{field.name}.") if is_dataclass(value) else {prefix + field.name: value}
    return flat


def _parse(text: str, hint: Any) -> Any:
    if type(None) in get_args(hint) and text.lower() in ("", "auto", "none"):
        return None
    is_tuple = any(get_origin(option) is tuple for option in (hint, *get_args(hint)))
    value = [part.strip() for part in text.split(",") if part.strip()] if is_tuple else text
    return TypeAdapter(hint, config=ConfigDict(allow_inf_nan=False)).validate_python(value)


def _updated(settings: Any, values: Mapping[str, str], source: str, prefix: str = "") -> Any:
    hints, changes = get_type_hints(type(settings), include_extras=True), {}
    for field in fields(settings):
        key, current = prefix + field.name, getattr(settings, field.name)
        if is_dataclass(current):
            changes[field.name] = _updated(current, values, source, f"{key}.")
        elif key in values:
            try:
                changes[field.name] = _parse(values[key].strip(), hints[field.name])
            except ValidationError as error:
                raise InputError(f"{source}: {key} = {values[key]} is not valid. {error.errors()[0]['msg']}.") from None
    return replace(settings, **changes)


# %% [markdown]
# ## From files to a recipe


# %%
#| exporti
def _sections(file: str | Path | None, overrides: Sequence[str]) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    # A run's own file stands alone: today's recipe of the same name must not fill in what its release did not have.
    if not (file and Path(file).name == "settings.ini" and Path(file).with_name("run.json").exists()):
        parser.read_string(files("cellmri").joinpath("settings.ini").read_text(encoding="utf-8"))
    if file is not None:
        try:
            parser.read_string(Path(file).read_text(encoding="utf-8-sig"), source=str(file))
        except (OSError, UnicodeDecodeError, configparser.Error) as error:
            raise InputError(f"{file} cannot be read as a UTF-8 settings file: {error}") from None
    sections = {name: dict(parser[name]) for name in parser.sections()}
    for override in overrides:
        name, equals, value = override.partition("=")
        section, _, key = name.strip().partition(".")
        if not (equals and key):
            raise InputError(f"--set {override} must have the form section.key=value, such as events.seed=1.")
        if section not in sections:
            raise InputError(f"--set {override}: there is no recipe '{section}'. {did_you_mean(section, sections)}")
        sections[section][key] = value
    return sections


def _ancestry(name: str, sections: Mapping[str, Mapping[str, str]]) -> list[str]:
    """The recipe, the one it extends, and so on."""
    chain: list[str] = []
    while name:
        if name not in sections:
            raise InputError(f"There is no recipe '{name}'. {did_you_mean(name, sections)}")
        if name in chain:
            raise InputError(f"The recipe '{name}' extends itself. Remove one `extends` from the loop.")
        chain.append(name)
        name = sections[name].get("extends", "")
    return chain


def overrides_for(recipe: str, file: str | Path | None, overrides: Sequence[str]) -> list[str]:
    """The overrides that bear on a recipe: its own, and those of the recipes that it extends."""
    chain = _ancestry(recipe, _sections(file, overrides))
    return [override for override in overrides if override.strip().partition(".")[0] in chain]


# %% [markdown]
# A setting that would be silently ignored is the costliest kind of typo: a whole run measures nothing. So an unknown key, an override of a recipe that
# is not in use, and a recipe of the other task are all refused.


# %%
#| exporti
def load_settings(
    defaults: Settings,
    task: str,
    recipe: str,
    file: str | Path | None = None,
    overrides: Sequence[str] = (),
    group: str = "",
) -> Settings:
    """`defaults` with a recipe's values laid over them. With a `group`, such as `views`, they are just that part of it."""
    sections = _sections(file, overrides)
    chain, source = _ancestry(recipe, sections), f"{file or 'settings.ini'} [{recipe}]"
    for override in overrides:
        if override.strip().partition(".")[0] not in chain:
            raise InputError(f"--set {override} would have no effect, because the recipe in use is '{recipe}'.")
    values = {key: value for name in reversed(chain) for key, value in sections[name].items() if key != "extends"}
    if (its_task := values.pop("task", task)) != task:
        raise InputError(f"{source} is a recipe for {its_task}, not for {task}. Choose another with --recipe.")
    known = flatten(defaults, prefix := group and f"{group}.")
    for key in sorted(key for key in values if key.startswith(prefix) and key not in known):
        raise InputError(f"{source}: there is no setting '{key}'. {did_you_mean(key, known)}")
    settings: Settings = _updated(defaults, values, source, prefix)
    return settings


def settings_text(settings: Any, task: str, recipe: str) -> str:
    """A section that states every setting, so that it means the same when the defaults change."""

    def text(value: Any) -> str:
        return ", ".join(map(str, value)) if isinstance(value, tuple) else "" if value is None else str(value)

    lines = [f"{key} = {text(value)}".strip() for key, value in flatten(settings).items()]
    return "\n".join([f"[{recipe}]", f"task = {task}", *lines, ""])


# %% [markdown]
# A small task of our own shows the whole round trip.

# %%
from dataclasses import dataclass
from tempfile import TemporaryDirectory


@dataclass(frozen=True)
class Network:
    widths: tuple[int, ...] = (8, 16)
    dropout: float | None = None


@dataclass(frozen=True)
class Toy:
    epochs: int = 10
    network: Network = Network()


scratch = TemporaryDirectory()
mine = Path(scratch.name) / "mine.ini"
mine.write_text("[short]\nepochs = 2\n[wide]\nextends = short\nnetwork.widths = 32, 64\n")
wide = load_settings(Toy(), "toy", "wide", mine, ["wide.network.dropout=0.1"])
assert wide == Toy(2, Network((32, 64), 0.1))

assert load_settings(Network(), "toy", "wide", mine, group="network") == Network((32, 64))

mine.write_text(settings_text(wide, "toy", "wide"))
assert load_settings(Toy(), "toy", "wide", mine) == wide
print(mine.read_text())
