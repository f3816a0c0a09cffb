# %% [markdown]
# # Commands for reports
#
# `knee read` turns a table of reports into a table of readings, by rules, by a model, or by a function of your own. `knee students` asks
# which of two tables of targets teaches better, and `knee export` writes what may leave the hospital.

# %%
#| default_exp app.commands.knee_reports

# %%
#| exporti
import json
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands.options import EXISTING, NEW, findings_option, options, recipe_options

# %% [markdown]
# ## The model reader's options
#
# The key is not among them: a command line is visible to other users, and is kept in the shell's history.


# %%
#| exporti
def _parameters(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    parameters = {}
    for key, equals, text in (entry.partition("=") for entry in given):
        if not equals:
            raise click.BadParameter(f"'{key}' must have the form key=value, such as temperature=0.")
        try:
            parameters[key] = json.loads(text)
        except ValueError:
            parameters[key] = text
    return parameters


def _count(name: str, default: int, about: str, least: int = 1) -> Any:
    return click.option(name, type=click.IntRange(least), default=default, show_default=True, metavar="N", help=about)


_PROTOCOLS = click.Choice(["report", "images", "key-slices", "verify", "review"])
_EVIDENCE = click.Choice(["montages", "packets", "viewer"])
_model_options = options(
    click.option("--endpoint", default="", metavar="URL", help="An OpenAI-compatible address. No default."),
    click.option("--model", default="", metavar="NAME", help="A model that the endpoint serves."),
    click.option("--key-variable", default="OPENAI_API_KEY", show_default=True, metavar="NAME", help="Holds the key."),
    click.option("--param", "parameters", multiple=True, callback=_parameters, metavar="KEY=VALUE", help="Sent as is."),
    click.option("--protocol", type=_PROTOCOLS, default="report", show_default=True, help="What the model is shown."),
    click.option("--evidence", type=_EVIDENCE, default="montages", show_default=True, help="How images are shown."),
    click.option("--images", type=EXISTING, metavar="DIR", help="The studies. Default: train_series by the reports."),
    _count("--calls", 10, "The viewer's budget of tool calls."),
    _count("--sheets", 10, "The viewer's budget of further sheets."),
    _count("--tile-pixels", 256, "The size of a slice on a sheet.", least=32),
    _count("--concurrency", 4, "Requests at once."),
    _count("--retries", 6, "After a rate limit or a fault, with growing pauses.", least=0),
    _count("--corrections", 2, "Of a bad reply, before it has failed.", least=0),
    _count("--timeout", 600, "Seconds to wait for a reply."),
    click.option("--log", type=NEW, metavar="FILE.jsonl", help="Replies, reused by reruns. Default: beside --out."),
    click.option("--controls", type=click.IntRange(1), metavar="N", help="Read only N studies, under each control."),
    click.option("--unsure-only", is_flag=True, help="Read by rule, and send only what the rules are unsure of."),
    click.option("--dry-run", is_flag=True, help="Estimate the calls and tokens. Sends nothing."),
    click.option("--price", type=(float, float), metavar="IN OUT", help="Of a million input and output tokens."),
)

# %% [markdown]
# ## Reading
#
# Only the options that were typed are passed on, so that the function can refuse a model's option when no model is named.


# %%
#| exporti
@click.command("read")
@click.argument("reports", type=EXISTING)
@click.option("--out", type=NEW, required=True, metavar="FILE.csv", help="A row for each study and finding.")
@click.option("--reader", metavar="NAME", help="rules (offline, the default), model, or file.py:function.")
@findings_option
@click.option("--checked", type=EXISTING, metavar="FILE", help="Corrections. Default: NAME.corrections.csv by --out.")
@click.option("--expert", type=EXISTING, metavar="FILE", help="Labels to score on. Default: any beside the reports.")
@click.option("--id-column", metavar="NAME", help="Default: StudyInstanceUID, study, id or the first.")
@click.option("--text-column", metavar="NAME", help="Default: Report.")
@click.option("--language", metavar="CODE", help="For the rules: of every report. Default: detected for each.")
@_model_options
def _read(**given: Any) -> None:
    """Give each finding's state, probability and evidence. REPORTS is a table, or a competition folder.

    Beside --out go a page with the evidence marked, unsure readings first, and a table for corrections that every rerun
    keeps. The rules read English, Spanish, Turkish, Croatian, Greek, German, Bulgarian, Dutch and French.
    """
    from cellmri.knee.labeller import read_reports

    source, default = click.get_current_context().get_parameter_source, click.core.ParameterSource.DEFAULT
    click.echo(read_reports(**{name: value for name, value in given.items() if source(name) != default}))


# %% [markdown]
# ## Tables apart from the images
#
# These options are short ways to write the recipe's `join.*` keys.

# %%
#| exporti
join_options = options(
    click.option("--reports", type=EXISTING, metavar="FILE", help="Reports, by accession number or study UID."),
    click.option("--expert", type=EXISTING, metavar="FILE", help="Expert reads, likewise."),
    click.option("--id-column", metavar="NAME", help="The column to join by. Default: found by its name."),
    click.option("--expert-id-column", metavar="NAME", help="The same for --expert, if it differs."),
    click.option("--text-column", metavar="NAME", help="The reports' column. Default: Report."),
    click.option("--side-column", metavar="NAME", help="Left or right. Default: Side or Laterality."),
    click.option("--patient-column", metavar="NAME", help="Ties studies that the headers do not."),
    click.option("--expert-column", "expert_columns", multiple=True, metavar="FINDING[=COLUMN]", help="Repeatable."),
)


def with_joins(given: dict[str, Any]) -> dict[str, Any]:
    """A command's options, with those of the join turned into overrides of its recipe."""
    from cellmri.knee.recipes import DEFAULT_RECIPE

    join = {key: given.pop(key) for key in list(given) if key.endswith("_column")}
    join |= {key: path.absolute() for key in ("reports", "expert") if (path := given.pop(key))}
    join["expert_columns"] = ",".join(given.pop("expert_columns"))
    overrides = [f"{given['recipe'] or DEFAULT_RECIPE}.join.{key}={value}" for key, value in join.items() if value]
    return given | {"overrides": [*given["overrides"], *overrides]}


# %% [markdown]
# ## Matched students, and the export
#
# Targets are better if they teach better: `students` trains the same model on each table and compares the two on the same studies. `export` is the way
# out of a hospital, since a run folder itself holds a row for each study.


# %%
#| exporti
@click.command("students")
@click.argument("data", type=EXISTING)
@click.argument("a", default="literal")
@click.argument("b", default="calibrated")
@click.option("--out", type=NEW, required=True, metavar="RUN", help="The run folder. A rerun resumes it.")
@click.option("--truth", type=EXISTING, multiple=True, metavar="FILE.csv", help="One more reference. Repeatable.")
@findings_option
@click.option("--folds", default="5", metavar="K|FILE.csv", help="How many folds, or a table of your own.")
@click.option("--group-by", default="patient", metavar="UNIT", help="The unit that folds keep whole.")
@recipe_options
@join_options
def _students(data: Path, a: str, b: str, out: Path, **given: Any) -> None:
    """Train one student on targets A and on targets B, and report the paired difference on each reference.

    A and B are `literal` or `calibrated` (DATA's reports, read by rule), a table of targets, labels or readings
    as it is, or `calibrated:FILE` or `literal:FILE`.
    """
    from cellmri.app.knee_oof import matched_students

    students = matched_students(data, out, a, b, **with_joins(given))
    for name, verdict in students.verdicts.items():
        click.echo(f"Against {name}:\n{verdict}\n")
    click.echo(f"Report: {out / 'report.html'}")


@click.command("export")
@click.argument("run", type=EXISTING)
@click.option(
    "--out",
    type=NEW,
    required=True,
    metavar="DIR|FILE.onnx",
    help="A folder, which `knee predict --model` takes; or one ONNX file.",
)
def _export(run: Path, out: Path) -> None:
    """Write a run's model, with no identifier, report text or image: as a folder with an aggregate report, or as ONNX."""
    if out.suffix.lower() == ".onnx":
        from cellmri.app.knee_onnx import export_onnx

        click.echo(f"Wrote {export_onnx(run, out)}.")
    else:
        from cellmri.app.knee_export import export_run

        click.echo(f"Wrote {export_run(run, out)}. Read its report.html before you pass it on.")


COMMANDS = (_read, _students, _export)

# %%
from tempfile import TemporaryDirectory

from click.testing import CliRunner

folder = Path((scratch := TemporaryDirectory()).name)
(folder / "reports.csv").write_text("study,Report\na,Large effusion. No fracture.\n")
shown = CliRunner().invoke(_read, [str(folder / "reports.csv"), "--out", str(folder / "readings.csv")]).output
assert "a,Effusion,positive," in (folder / "readings.csv").read_text()
print(shown.replace(f"{folder}/", ""))
