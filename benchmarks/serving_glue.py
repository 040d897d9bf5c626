"""The baseline service: BentoML, Feast reads for the user and the items, and DeepCTR-Torch's DIN.

`benchmarks.serving` starts it. It has the champion's layer sizes and untrained weights, and reads fewer
features than seqrank does: no attributes, profile, context, similarities or live events.
"""

import gc
import os
import sys
import types
import warnings

import bentoml
import numpy as np

from seqrank.core.workspace import Workspace
from seqrank.release.registry import Registry
from seqrank.scoring.bundle import Bundle


@bentoml.service(logging={"access": {"enabled": False}})
class Glue:
    def __init__(self) -> None:
        import torch
        from feast import FeatureStore

        from seqrank.feature_repo.views import CountersView, UserViews

        # Last on the path, so that only the peer itself comes from there. Its import would call PyPI.
        sys.path.append(os.environ["PEER_PACKAGES"])
        sys.modules["deepctr_torch.utils"] = types.SimpleNamespace(check_version=lambda version: None)
        from deepctr_torch.inputs import DenseFeat, SparseFeat, VarLenSparseFeat
        from deepctr_torch.models import DIN

        torch.set_num_threads(1)
        warnings.simplefilter("ignore")  # Feast turns on deprecations that BentoML logs for each request
        workspace = Workspace(os.environ["SEQRANK_WORKDIR"])
        registry = Registry(workspace)
        bundle = Bundle(registry.fetch(registry.read().champion.bundle))
        contract, sizes = bundle.card.contract, bundle.card.architecture
        counters = CountersView(state=contract.state)
        self.store, self.vocabulary = FeatureStore(workspace.feast.path), bundle.vocabulary
        self.user_features = [f"{UserViews.of(contract).history.name}:item_ids"]
        self.item_features = [f"{counters.name}:counts"]
        self.length, self.channels = contract.history, len(counters.channels)
        past = SparseFeat("hist_item", contract.items, sizes["width"], embedding_name="item")
        columns = [
            SparseFeat("item", contract.items, sizes["width"]),
            DenseFeat("counts", self.channels),
            VarLenSparseFeat(past, self.length, length_name="length"),
        ]
        activations = {"dnn_activation": "relu", "att_activation": "relu"}
        layers = {"dnn_hidden_units": sizes["head"], "att_hidden_size": sizes["attention"]}
        self.model = DIN(columns, ["item"], **layers, **activations).eval()
        gc.freeze()  # as seqrank does: full collections would otherwise decide its p99

    @bentoml.api
    def rank(self, user_id: str, item_ids: list[str]) -> dict:
        import torch

        user = self.store.get_online_features(self.user_features, {"user_id": [user_id]}).to_dict()
        items = self.store.get_online_features(self.item_features, {"item_id": item_ids}).to_dict()
        history = self.vocabulary.codes("item_id", user["item_ids"][0] or [])
        values = {
            "item": self.vocabulary.codes("item_id", item_ids)[:, None],
            "counts": np.log1p([each or [0] * self.channels for each in items["counts"]]),
            "hist_item": np.tile(np.pad(history, (0, self.length - len(history))), (len(item_ids), 1)),
            "length": np.full((len(item_ids), 1), len(history)),
        }
        rows = np.concatenate([values[name] for name in self.model.feature_index], axis=1, dtype=np.float32)
        with torch.inference_mode():
            scores = self.model(torch.from_numpy(rows)).ravel().tolist()
        ranked = sorted(zip(item_ids, scores, strict=True), key=lambda each: -each[1])
        return {"items": [{"item_id": item_id, "score": score} for item_id, score in ranked]}
