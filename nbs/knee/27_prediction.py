# %% [markdown]
# # Predicting new studies
#
# Prediction cuts its views with the settings stored in the model, through the same cache as training. What is left to decide is what to do
# about a study that cannot be read. Quietly writing 0.5 gives a submission that looks complete and is not. So by default every study is
# predicted, or none is and the message names those at fault. The views of the others are in the cache by then, and a second try is quick.

# %%
#| default_exp knee.prediction

# %%
#| exporti
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.special import expit

from cellmri.base.errors import InputError, InputWarning, first_few, warn
from cellmri.base.files import remove_output, writing
from cellmri.base.runs import open_run
from cellmri.base.tables import name_key, write_table
from cellmri.base.training import pick_device
from cellmri.evidence.blend_runs import apply_blend
from cellmri.evidence.cases.pseudonyms import pseudonyms
from cellmri.evidence.predictions import Predictions, read_by_id, write_predictions
from cellmri.evidence.provenance import Origin, Provenance
from cellmri.evidence.selection import read_composition
from cellmri.knee.analysis.ablation import knocked_out
from cellmri.knee.data.study_tables import read_ids
from cellmri.knee.findings import load_findings
from cellmri.knee.io.headers import pseudonym
from cellmri.knee.model.network import ModelConfig, mean_logits
from cellmri.knee.preprocess.auto import describe_views
from cellmri.knee.preprocess.cache import Prepared, StoredViews, match, prepare, prepare_together
from cellmri.knee.preprocess.views import ViewSettings
from cellmri.knee.runs import KneeRun

# %% [markdown]
# ## Which studies
#
# Given the competition's folder or its `test_series`, the rows are those of `sample_submission.csv` or `test.csv`, in that order. Given any
# other folder, every study in it gets a row under its UID, unless a table of `ids` says which are wanted.


# %%
#| exporti
def images_of(folder: Path) -> Path:
    return folder / "test_series" if (folder / "test_series").is_dir() else folder


def wanted_studies(
    folder: Path, ids: Path | None, settings: ViewSettings, sides: Mapping[str, str] | None
) -> tuple[dict[str, Prepared], str]:
    """The study of each row to be written, and the name of the id column."""
    images = images_of(folder)
    if images.name == "test_series" and ids is None:
        ids = next(filter(Path.exists, (images.parent / name for name in ("sample_submission.csv", "test.csv"))), None)
    if ids is None:
        return {one.uid: one for one in prepare(images, settings, sides)}, "StudyInstanceUID"
    table, column = read_ids(ids)
    return match(table[column], prepare(images, settings, sides), ids), column


# %% [markdown]
# ## One model or several
#
# The fold models can stand in for the final one. Their *logits* are averaged, $p = \sigma(\frac1K \sum_k z_k)$, and with `mirror` so are those of
# each knee and of its mirror image. With `fallback`, an unreadable study gets each finding's rate in training, and is listed in a file beside the table.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Submission:
    """Probabilities for new studies, the `models` behind them, and the cause for each study that only got a fallback."""

    predictions: Predictions
    models: str
    fallbacks: Mapping[str, str]
    views: ViewSettings
    share_used: float
    ran: Mapping[str, str] = field(default_factory=dict)  # the outcome of each stage, if it was made in stages

    def to_frame(self) -> pd.DataFrame:
        return self.predictions.values.reset_index()

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>{self.predictions.values.to_html(border=0, max_rows=12, float_format='%.3f')}"

    def write(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the table, its provenance and, if there were fallbacks, `NAME.fallbacks.csv`."""
        listing = Path(path).with_suffix(".fallbacks.csv")
        with writing(path, listing if self.fallbacks else None, overwrite=overwrite):
            if self.fallbacks:
                write_table(pd.DataFrame(self.fallbacks.items(), columns=["study", "cause"]), listing)
            else:
                remove_output(listing)
            write_predictions(self.predictions, path)
        if not self.ran:
            remove_output(Path(path).with_suffix(".ran.json"))

    def __str__(self) -> str:
        lines = [
            f"Studies predicted: {len(self.predictions.values) - len(self.fallbacks):,}, by {self.models}.",
            f"Views: {describe_views(self.views)}. {self.share_used:.0%} of the slices are used.",
            *(f"Stage {stage}: {outcome}." for stage, outcome in self.ran.items()),
        ]
        return "\n".join(lines + [f"Fallback for {study}: {cause}" for study, cause in self.fallbacks.items()])


# %% [markdown]
# Each model brings the plan it was trained with, so new studies are cropped and sampled as the old ones were. The table's provenance descends from the
# models' own: if it is later scored on patients that they saw, the grade says so.


# %%
#| export
def predict_studies(
    folder: str | Path,
    model: str | Path,
    *,
    ensemble: bool = False,
    mirror: bool = False,
    fallback: bool = False,
    knockouts: Sequence[str] = (),
    ids: str | Path | None = None,
    findings: str | Path | None = None,
    sides: Mapping[str, str] | None = None,
    device: str | None = None,
) -> Submission:
    """Predict the studies under a folder with a run's final model; with its fold models if `ensemble`, or if it has no other."""
    run = KneeRun(model)
    folds: list[int | None] = [*run.folds] if ensemble or not run.has_model(None) else [None]
    predictors = [run.predictor(fold, str(pick_device(device))) for fold in folds]
    predictors = [replace(one, network=knocked_out(one.network, knockouts)) for one in predictors]
    plan = predictors[0].network.plan
    columns = written_columns(plan.findings, findings)
    found, id_column = wanted_studies(Path(folder), Path(ids) if ids else None, plan.views, sides)
    read = {study: one for study, one in found.items() if not one.problem}
    _check(folder, found, fallback, plan)

    views = StoredViews({study: one.digest for study, one in read.items()})
    logits = mean_logits([predictor.network for predictor in predictors], views, mirror)
    prevalence = pd.DataFrame([one.network.plan.prevalence for one in predictors], columns=list(plan.findings)).mean()
    values = expit(logits).reindex(pd.Index(list(found), name=id_column))
    values.loc[~values.index.isin(list(read))] = prevalence.to_numpy()
    values = values[list(columns)].rename(columns=columns)

    models = "the final model" if folds == [None] else f"the mean logit of {len(folds)} fold models"
    models += f", without {' and '.join(knockouts)}" * bool(knockouts)
    provenance = Provenance(f"{run.path.name}, {models}", parents=tuple(one.provenance for one in predictors))
    patients = pseudonyms(one.patient or pseudonym(study) for study, one in found.items())
    cases = pd.DataFrame(
        {"patient": patients, "study": list(found), "~images": [one.signature for one in found.values()]}
    )
    return Submission(
        Predictions(values, "submission", Origin.of("patient", [(provenance, cases)])),
        models + ", with mirroring" * mirror,
        fallbacks={study: one.problem for study, one in found.items() if one.problem},
        views=plan.views,
        share_used=sum(one.share_used for one in read.values()) / max(len(read), 1),
    )


# %%
#| exporti
def written_columns(learnt: Sequence[str], findings: str | Path | None) -> dict[str, str]:
    """The model's findings to write, each with the name to write it under."""
    wanted = [finding.name for finding in load_findings(findings)] if findings else learnt
    spelling = {name_key(name): name for name in learnt}
    if unknown := [name for name in wanted if name_key(name) not in spelling]:
        raise InputError(
            f"{findings} lists {first_few(unknown)}, but the model learnt {first_few(learnt, 12)}. "
            "Train one with the same --findings."
        )
    return {spelling[name_key(name)]: name for name in wanted}


def _check(folder: str | Path, found: Mapping[str, Prepared], fallback: bool, plan: ModelConfig) -> None:
    placed = {study: one for study, one in found.items() if one.digest and one.has_geometry}
    if plan.views.geometry and (bare := [study for study, one in found.items() if one.digest and study not in placed]):
        warn(f"{first_few(bare)}: no geometry, so each picture is shown whole and is not mirrored.")
    unsided = [study for study, one in placed.items() if one.side == "unknown"]
    if unsided and plan.views.mirror and plan.views.geometry:
        located = "locator" in plan.model.lenses
        risk = "the model's locator decides it" if located else "medial and lateral may be swapped"
        warn(f"The side of {first_few(unsided)} is unknown, so {risk}. Give it with --side, or in sides.csv.")
    if noted := [f"{study} ({one.notes})" for study, one in found.items() if one.notes]:
        warn(f"Some studies are predicted from irregular stacks: {first_few(noted)}. `knee inspect` shows them.")
    if failed := "".join(f"\n  {study}: {one.complaint}" for study, one in found.items() if one.problem):
        message = f"{folder}: some studies cannot be predicted.{failed}"
        if not fallback:
            raise InputError(f"{message}\nMend them, or use --fallback to give them each finding's rate in training.")
        warn(message)


# %% [markdown]
# ## Running a blend on images
#
# A [blend](../evidence/27_blending.ipynb) whose members are knee runs can predict new studies itself. Decoding a study often costs more than
# a network does, so the views of all the members are cut in one pass over the files. Each member then finds its own in the cache, and
# predicts exactly as it would alone.
#
# A member may itself be a blend. Every run is checked against the hash that the blend recorded before any image is read, so a folder that has
# been trained again is not taken for the one whose weight was chosen.


# %%
#| exporti
def member_runs(blend: Path) -> dict[str, Path]:
    found = {}
    for name, source in read_composition(blend).sources.items():
        if source.run is None:
            raise InputError(
                f"{blend}: the member '{name}' is a table, which cannot read images. "
                "Predict each member's table, and combine them with `cellmri apply`."
            )
        found[name] = (blend.resolve() / source.run).resolve()
        if not (found[name] / "run.json").exists() or open_run(found[name]).hash != source.hash:
            raise InputError(
                f"{blend}: the run of its member '{name}' is no longer at {found[name]}. Put it back, or blend again."
            )
    return found


def _knee_runs(run: Path) -> list[Path]:
    if open_run(run).task != "blend":
        return [run]
    return list(dict.fromkeys(leaf for member in member_runs(run).values() for leaf in _knee_runs(member)))


def _combined(run: Path, predicted: Mapping[Path, Submission], metadata: pd.DataFrame) -> Predictions:
    if run in predicted:
        return predicted[run].predictions
    return apply_blend(
        run, {name: _combined(path, predicted, metadata) for name, path in member_runs(run).items()}, metadata
    )


# %% [markdown]
# A correction may ask for the `scanner` or the `field_tesla` of each study, which are read from its headers. Any other column, such as a
# site, comes from a table of `metadata`.


# %%
#| exporti
def predict_blend(
    folder: str | Path,
    blend: str | Path,
    *,
    metadata: str | Path | None = None,
    findings: str | Path | None = None,
    ids: str | Path | None = None,
    sides: Mapping[str, str] | None = None,
    **options: Any,
) -> Submission:
    """Predict the studies under a folder with a blend of knee runs. Other keywords go to `predict_studies`, for every member."""
    columns, runs = written_columns(read_composition(blend).findings, findings), _knee_runs(Path(blend))
    views = list(dict.fromkeys(KneeRun(run).recipe.views for run in runs))
    prepare_together(images_of(Path(folder)), views, sides)
    predicted = {run: predict_studies(folder, run, ids=ids, sides=sides, **options) for run in runs}

    with warnings.catch_warnings(action="ignore", category=InputWarning):  # The members have given these already.
        studies, _ = wanted_studies(Path(folder), Path(ids) if ids else None, views[0], sides)
    about = pd.DataFrame(
        [(one.scanner, str(one.field_tesla or "")) for one in studies.values()],
        list(studies),
        ["scanner", "field_tesla"],
    )
    if metadata is not None:
        table, its_ids = read_by_id(metadata)
        about = about.assign(**table.set_axis(its_ids).reindex(about.index))
    blended, parts = _combined(Path(blend), predicted, about), predicted.values()
    return Submission(
        replace(blended, values=blended.values[list(columns)].rename(columns=columns)),
        f"a blend of {len(runs)} knee runs",
        fallbacks={study: cause for part in parts for study, cause in part.fallbacks.items()},
        views=min(views, key=lambda one: one.mm_per_pixel),
        share_used=max(part.share_used for part in parts),
    )


# %% [markdown]
# A submission says what made it, and names each study that only got a fallback. The figures here are **invented**.

# %%
values = pd.DataFrame({"ACL": [0.91, 0.2], "Effusion": [0.35, 0.4]}, pd.Index(["a", "b"], name="study"))
submission = Submission(Predictions(values), "the final model", {"b": "the file is truncated."}, ViewSettings(), 0.9)
assert "Studies predicted: 1" in str(submission) and list(submission.to_frame()) == ["study", "ACL", "Effusion"]
submission
