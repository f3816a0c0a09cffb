import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cellmri.evidence.bank import Member
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.reference import Reference


class Panel:
    """Simulated labels for two knees of each patient at three sites, and models of any skill."""

    def __init__(self, studies=200, findings=("ACL", "Baker's"), seed=0):
        self.rng = np.random.default_rng(seed)
        self.ids = pd.Index([f"{number:04}" for number in range(studies)], name="study")
        self.labels = pd.DataFrame(self.rng.random((studies, len(findings))) < 0.35, self.ids, findings).astype(int)
        self.patients = pd.Series([f"p{number // 2:03}" for number in range(studies)], self.ids, name="patient")
        self.metadata = pd.DataFrame({"site": self.rng.choice(["north", "south", ""], studies)}, self.ids)
        self.reference = Reference(self.labels, "expert", "panel", self.patients, self.metadata)

    def table(self, skill=1.0):
        return expit(np.array(skill) * (self.labels - 0.5) + self.rng.normal(size=self.labels.shape))

    def member(self, name, skill=1.0, **options):
        return Member(Predictions(self.table(skill), name).declared(), **options)

    def save(self, folder, **tables):
        folder.mkdir(exist_ok=True)
        self.labels.join(self.patients).join(self.metadata).to_csv(folder / "truth.csv")
        for name, table in tables.items():
            table.to_csv(folder / f"{name}.csv")
        return folder / "truth.csv", *(folder / f"{name}.csv" for name in tables)


@pytest.fixture
def panel_of():
    return Panel


@pytest.fixture
def panel(tmp_path, monkeypatch):
    monkeypatch.setenv("CELLMRI_LEDGER", str(tmp_path / "ledger"))
    return Panel()
