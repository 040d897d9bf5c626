"""A service in this process on a copy of the trained workspace, with the simulated shop's own tables."""

import shutil

import pandas as pd

from seqrank.core.workspace import Workspace
from seqrank.ingest.simulation.shop import simulate
from tests.safety.service import Service


class Shop(Service):
    def __init__(self, trained, folder):
        self.workspace = Workspace(shutil.copytree(trained.workdir, folder / "workspace"))
        self.config = trained.model_copy(update={"workdir": str(self.workspace)})
        super().__init__(self.workspace)
        paths = simulate(trained.data.simulate, folder / "tables")
        self.items = pd.read_parquet(paths["items"]).set_index("item_id")
        self.events = pd.read_parquet(paths["events"])

    def page(self, path="/recommend", **body):
        """Returns the scores by item id, in the page's order. They come at a fixed time, so they repeat."""
        return self.post(path, {"user_id": "u7", "timestamp": self.watermark + 1, **body}).scores

    def ranked(self, **body):
        return self.page("/rank", **{"item_ids": list(self.items.index), **body})
