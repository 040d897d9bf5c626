"""The peers' DIN. This runs in their own environment, so it imports nothing of seqrank.

    python din.py JOB.json    prints the result as JSON

They get their histories already padded, and a loop with nothing in it but slicing, the step and the
optimiser, which is faster than the training loops that they ship.
"""

import json
import sys
import time
import types
from collections.abc import Callable, Iterator, Mapping
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Rows = Mapping[str, Tensor]  # candidates [rows, fields], history [rows, fields, length], length, label
Forward = Callable[[Rows], Tensor]


def deepctr(job: Mapping[str, Any]) -> tuple[nn.Module, Forward]:
    # Its import would ask PyPI for the newest version.
    sys.modules["deepctr_torch.utils"] = types.SimpleNamespace(check_version=lambda version: None)
    from deepctr_torch.inputs import SparseFeat, VarLenSparseFeat
    from deepctr_torch.models import DIN

    fields = {f"f{place}": size for place, size in enumerate(job["vocabularies"])}
    columns = [SparseFeat(name, size, job["width"]) for name, size in fields.items()]
    for name, size in fields.items():
        past = SparseFeat(f"hist_{name}", size, job["width"], embedding_name=name)
        columns.append(VarLenSparseFeat(past, job["history"], length_name="length"))
    layers = {"dnn_hidden_units": job["head"], "att_hidden_size": job["attention"]}
    activations = {"dnn_activation": job["activation"], "att_activation": job["activation"]}
    model = DIN(columns, list(fields), l2_reg_embedding=0, init_std=0.05, **layers, **activations)

    def forward(rows: Rows) -> Tensor:
        parts = {"length": rows["length"][:, None]}
        for place, name in enumerate(fields):
            parts |= {name: rows["candidates"][:, place, None], f"hist_{name}": rows["history"][:, place]}
        return model(torch.cat([parts[name] for name in model.feature_index], 1).float())[:, 0]

    return model, forward


def rechub(job: Mapping[str, Any]) -> tuple[nn.Module, Forward]:
    from torch_rechub.basic.features import SequenceFeature, SparseFeature
    from torch_rechub.models.ranking import DIN

    fields = {f"f{place}": size for place, size in enumerate(job["vocabularies"])}
    targets = [SparseFeature(name, size, job["width"]) for name, size in fields.items()]
    past = [
        SequenceFeature(f"hist_{name}", size, job["width"], "concat", shared_with=name, padding_idx=0)
        for name, size in fields.items()
    ]
    constant = [SparseFeature("constant", 1, job["width"])]  # it needs one feature besides
    attention = {"dims": job["attention"], "activation": job["activation"]}
    model = DIN(constant, past, targets, {"dims": job["head"]}, attention)

    def forward(rows: Rows) -> Tensor:
        parts = {"constant": torch.zeros_like(rows["length"])}
        for place, name in enumerate(fields):
            parts |= {name: rows["candidates"][:, place], f"hist_{name}": rows["history"][:, place]}
        return model(parts)

    return model, forward


PEERS = {"DeepCTR-Torch": deepctr, "Torch-RecHub": rechub}


def load(path: str, device: str) -> Rows:
    return {name: torch.from_numpy(values).to(device) for name, values in np.load(path).items()}


def batches(rows: Rows, size: int, shuffled: bool) -> Iterator[Rows]:
    labels = rows["label"]
    for chosen in (torch.randperm if shuffled else torch.arange)(len(labels), device=labels.device).split(
        size
    ):
        yield {name: values[chosen] for name, values in rows.items()}


def stepper(model: nn.Module, forward: Forward, job: Mapping[str, Any]) -> Callable[[Rows], int]:
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step(rows: Rows) -> int:
        with torch.autocast(job["device"], torch.bfloat16, enabled=job["bf16"]):
            chances = forward(rows)
        nn.functional.binary_cross_entropy(chances.float(), rows["label"]).backward()
        optimizer.step()
        optimizer.zero_grad()
        return len(chances)

    return step


def rate(model: nn.Module, forward: Forward, job: Mapping[str, Any]) -> float:
    rows, step = load(job["rows"], job["device"]), stepper(model, forward, job)
    steps = (step(batch) for _ in count() for batch in batches(rows, job["batch"], shuffled=True))
    return rows_a_second(steps, job["seconds"], job["device"])


def rows_a_second(steps: Iterator[int], seconds: float, device: str, warm_up: int = 3) -> float:
    """Returns the training rate. Advancing `steps` runs one step, and yields its number of rows."""

    def clock() -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    sum(islice(steps, warm_up))
    done, start = 0, clock()
    while time.perf_counter() - start < seconds:
        done += next(steps)
    return done / (clock() - start)


def latency(model: nn.Module, forward: Forward, job: Mapping[str, Any]) -> float:
    """The median seconds to score all the rows."""
    rows, spent = load(job["rows"], "cpu"), []
    model.eval()
    with torch.inference_mode():
        for _ in range(job["runs"]):
            start = time.perf_counter()
            forward(rows)
            spent.append(time.perf_counter() - start)
    return float(np.median(spent))


def to_best_epoch(model: nn.Module, forward: Forward, job: Mapping[str, Any]) -> float:
    """Returns the seconds of training up to the best validation AUC. Validation time is not counted."""
    from sklearn.metrics import roc_auc_score

    step, validation = stepper(model, forward, job), load(job["validation"], "cpu")
    spent, best = 0.0, 0.0
    for epoch in job["epochs"]:
        rows, start = load(epoch, "cpu"), time.perf_counter()
        model.train()
        for batch in batches(rows, job["batch"], shuffled=True):
            step(batch)
        taken = time.perf_counter() - start
        model.eval()
        with torch.inference_mode():
            scores = torch.cat([forward(batch) for batch in batches(validation, job["batch"], False)])
        if (auc := roc_auc_score(validation["label"], scores)) <= best:
            break
        spent, best = spent + taken, auc
    return spent


if __name__ == "__main__":
    asked = json.loads(Path(sys.argv[1]).read_text())
    torch.manual_seed(0)
    torch.set_num_threads(asked["threads"])
    network, run = PEERS[asked["peer"]](asked)
    measured = {"rate": rate, "latency": latency, "to_best_epoch": to_best_epoch}[asked["measure"]]
    print(json.dumps(measured(network.to(asked["device"]), run, asked)))
