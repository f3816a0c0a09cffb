# %% [markdown]
# # Seeds
#
# A verdict can only cover the training noise that the runs show. Two things make them show it: folds that are trained independently, and the same run
# again under other seeds.

# %%
#| default_exp evidence.seeds

# %%
#| exporti
from pathlib import Path

import numpy as np

from cellmri.base.errors import InputError
from cellmri.base.runs import open_run

# %% [markdown]
# ## A seed for each fold
#
# Folds that start from the same weights share the luck of that start, and no comparison between folds can see what they share. So each fold draws its own
# seed from the recipe's. The final model keeps the recipe's.


# %%
#| exporti
def seed_of(seed: int, fold: int | None) -> int:
    """The seed that trains one fold of a recipe."""
    return seed if fold is None else int(np.random.default_rng([seed, fold]).integers(2**30))


# %%
seeds = [[seed_of(seed, fold) for fold in range(5)] for seed in range(3)]
assert len(np.unique(seeds)) == 15
seeds

# %% [markdown]
# ## Further seeds of a run
#
# `oof --seeds 3` makes the run, and then the same run twice more in `seeds/1` and `seeds/2`, on the same folds and with no final model. Each is an
# ordinary run, so it resumes like one, and more can be added after an `unresolved`. `compare` takes all that a run holds. It refuses an unfinished one,
# which would otherwise be dropped in silence.


# %%
#| exporti
def further_seeds(out: str | Path, recipe: str, seed: int, seeds: int) -> list[tuple[Path, str]]:
    """The folder and the override of each run that `seeds` asks for beyond the first."""
    return [(Path(out, "seeds", str(more)), f"{recipe}.seed={seed + more}") for more in range(1, seeds)]


def seed_runs(path: str | Path) -> list[Path]:
    """A run and its further seeds; anything else alone."""
    further = sorted(record.parent for record in Path(path).glob("seeds/*/run.json"))
    for run in further:
        if not open_run(run).finished:
            raise InputError(f"{run} is not finished. Run the same `oof --seeds` command again, or delete that folder.")
    return [Path(path), *further]


# %%
further_seeds("runs/wider", "knee", seed=0, seeds=3)
