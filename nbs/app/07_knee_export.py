# %% [markdown]
# # What may leave the hospital
#
# A run folder is full of patients: study UIDs in its tables and in each model's provenance, slices in its report, paths in its settings. Scrubbing a copy
# would miss whatever a later release adds. So an export is built from nothing, out of a short list of things that are known to be about no one.

# %%
#| default_exp app.knee_export

# %%
#| exporti
from collections.abc import Iterator, Mapping
from dataclasses import replace
from html import escape
from pathlib import Path

import pandas as pd

from cellmri.app.batch import write_page
from cellmri.base.errors import InputError
from cellmri.base.files import atomic, files_in, writing
from cellmri.base.runs import claim_run, finish_run
from cellmri.base.settings import settings_text
from cellmri.base.tables import write_table
from cellmri.evidence.provenance import Provenance
from cellmri.evidence.scores import score_predictions
from cellmri.knee.data.joins import REASONS
from cellmri.knee.diagnostics import target_quality
from cellmri.knee.model.network import Predictor
from cellmri.knee.recipes import KneeRecipe
from cellmri.knee.reports.readings import state_counts
from cellmri.knee.runs import KneeRun

# %% [markdown]
# ## The model
#
# The weights go as they are. The encoder's folder is replaced by the name of its architecture, since the manifest already holds all of its configuration.
# The provenance is a list of patients, so it is dropped, and whoever scores this model gets the grade `unknown`: nobody can tell any longer whom it has seen.


# %%
#| exporti
def _anonymous(predictor: Predictor) -> Predictor:
    plan, config = predictor.network.plan, predictor.network.encoder.config
    if plan.model.encoder != "small" and "transformers" not in config:
        raise InputError(f"The encoder {plan.model.encoder} is your own code, which an export cannot vouch for.")
    encoder = config["transformers"]["model_type"] if "transformers" in config else "small"
    predictor.network.plan = replace(plan, model=replace(plan.model, encoder=encoder))
    return Predictor(predictor.network, Provenance("exported model", basis="unknown"))


# %% [markdown]
# ## The report
#
# It holds counts and scores, and no picture. Sites are counted and not named. A reason for exclusion is given only if it is one of our fixed sentences.


# %%
#| exporti
def _tables(run: KneeRun) -> Iterator[tuple[str, pd.DataFrame]]:
    cohort = run.cohort
    counts = {
        "studies": len(cohort.studies),
        "patients": cohort.studies["patient"].nunique(),
        "sites": cohort.studies["site"].nunique(),
        "studies with expert labels": len(cohort.expert),
        "folds": len(run.folds),
    }
    yield "Cohort", pd.DataFrame(counts.items(), columns=["what", "count"])
    reasons = [
        why if why in REASONS.values() else "the images are missing or unusable." for why in cohort.excluded.values()
    ]
    yield "Exclusions", pd.Series(reasons, name="reason", dtype=str).value_counts().reset_index()
    scores = [score_predictions(run.out_of_fold(), reference).to_frame() for reference in cohort.references.values()]
    yield "AUC", pd.concat(scores)[["reference", "finding", "auc", "low", "high", "positives", "negatives", "grade"]]
    if (readings := cohort.weak.readings) is not None:
        yield "States", state_counts(readings[readings["study"].isin(cohort.studies.index)]).reset_index()
    if len(cohort.expert):
        yield "Targets", target_quality(run.held_out_targets(), cohort.expert).rename_axis("finding").reset_index()


_ABOUT = {
    "Cohort": "Patients who share a report count as one.",
    "Exclusions": "Rows and studies that took no part.",
    "AUC": "Out of fold, with 95% intervals by patient. They are too narrow with under 20 positives or negatives.",
    "States": "What the rules read in the reports.",
    "Targets": "The training targets against the experts, each calibrated on the other folds.",
}


def _write_report(tables: Mapping[str, pd.DataFrame], simulated: bool, folder: Path) -> None:
    body = "<h1>Knee MRI model: aggregate report</h1><p>For research, not for patient care.</p>"
    body += "<p><strong>SIMULATED data: these figures say nothing about patients.</strong></p>" * simulated
    for name, table in tables.items():
        write_table(table, folder / f"{name.lower()}.csv")
        shown = table.round(3).to_html(index=False, border=0, na_rep="") if len(table) else "<p>None.</p>"
        body += f"<h2>{escape(name)}</h2><p>{_ABOUT[name]}</p>{shown}"
    write_page(folder / "report.html", "cellmri: aggregate report", body)


# %% [markdown]
# ## The folder
#
# It is a run that `knee predict` accepts. Before it gets its name, it is searched for the run's own ids and paths, in case a setting has carried one in.


# %%
#| exporti
def _refuse_leaks(folder: Path, run: KneeRun) -> None:
    studies = run.cohort.studies
    private = {*studies.index, *studies["patient"], run.run.data, str(run.path.absolute())}
    for file in (file for file in files_in(folder) if file.suffix != ".safetensors"):
        text = file.read_text(encoding="utf-8")
        if found := next((word for word in private if len(word) >= 10 and word in text), None):
            raise InputError(f"Nothing was exported, because {file.name} would hold '{found}'. Is that in a setting?")


# %%
#| export
def export_run(run: str | Path, out: str | Path, *, overwrite: bool = False) -> Path:
    """Write a run's final model (or else its fold models) and an aggregate report, with no id, report text or image."""
    source, out = KneeRun(run), Path(out)
    if not source.run.finished or "exported from" in source.run.identity:
        raise InputError(f"{run} is unfinished, or is itself an export. Give the folder of a finished `knee oof`.")
    folds: list[int | None] = [None] if source.has_model(None) else [*source.folds]
    recipe, simulated = source.recipe, source.cohort._simulated
    with writing(out, inputs=[run], overwrite=overwrite), atomic(out) as draft:
        models = {fold: _anonymous(source.predictor(fold)) for fold in folds}
        plan = models[folds[0]].network.plan
        reader = "rules" if recipe.targets.reader == "rules" else "a function that was not exported"
        kept = KneeRecipe(
            seed=recipe.seed,
            targets=replace(recipe.targets, reader=reader),
            views=plan.views,
            model=plan.model,
            train=recipe.train,
        )
        settings, identity = settings_text(kept, "knee", "exported"), {"exported from": source.run.hash}
        with claim_run(draft, "knee", "exported", settings, ".", identity) as claimed:
            for fold, model in models.items():
                model.save(draft / ("final" if fold is None else f"fold_{fold}") / source.model_folder(fold).name)
            if folds != [None]:
                write_table(pd.DataFrame({"fold": folds}), draft / "folds.csv")
            _write_report(dict(_tables(source)), simulated, draft)
            finish_run(replace(claimed, data=""))
        (draft / "run.lock").unlink(missing_ok=True)
        _refuse_leaks(draft, source)
    return out


# %% [markdown]
# The [guide](../guides/inside_a_hospital.ipynb) makes an export, and a test searches it for planted identifiers. These are all the tables that its report
# can hold.

# %%
pd.Series(_ABOUT, name="about").to_frame()
