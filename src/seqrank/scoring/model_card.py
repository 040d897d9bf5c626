"""A bundle's files, and its model card: the settings, data and checksums that it was made with."""

from pathlib import Path
from typing import ClassVar

from seqrank.core.documents import Document, Record, digest, file_digest
from seqrank.core.errors import SeqrankError
from seqrank.features.contract import Contract

BUNDLE = "bundle"  # its folder within the train step's output
GRAPH, WEIGHTS = "model.onnx", "weights.safetensors"
OPTIMIZER = "optimizer.safetensors"  # for a warm start; bundles of format 1 have none
RERANKER = "reranker.safetensors"  # a bundle without one orders recommendations by the model's score
FILES = (GRAPH, WEIGHTS, "vocabulary.json")


class Epoch(Record):
    loss: float
    validation_gauc: float | None


class ModelCard(Document):
    FILE: ClassVar[str] = "bundle.json"
    FORMAT: ClassVar[int] = 2

    model: str
    contract: Contract
    architecture: dict[str, object]  # the model's section of the config
    training: dict[str, object]  # the config's train section
    seed: int
    data: str  # the manifest's fingerprint
    simulated: bool
    sampled_negatives: bool
    trained_until: int  # no request at or after this time was trained on
    warm_starts: int = 0  # in a row, since a model of this line was last trained from scratch
    epochs: list[Epoch]
    validation_gauc: float | None  # of the best epoch, before any pass over the validation window
    export_gap: float = 0  # the largest difference seen between PyTorch's scores and the served ones
    checksums: dict[str, str] = {}

    @property
    def written_format(self) -> int:
        """A card of format 1 stays one, so that it keeps its id."""
        return self.FORMAT if self.contract.state.bounded else 1

    @property
    def id(self) -> str:
        """A digest of the card as it is stored, so a file can be checked against its id by any release."""
        return digest(self.dump())


def sentence_files(contract: Contract) -> tuple[str, ...]:
    """Returns the files that a bundle holds for its sentence model, if it has one."""
    if not contract.sentence_model:
        return ()
    # It imports Numba, which quick commands such as `status` must not wait for.
    from seqrank.features.encoding.sentence_model import BUNDLE_FILES

    return BUNDLE_FILES


def verified_card(folder: Path) -> ModelCard:
    """Loads a bundle's card, after checking that every file is there and matches its checksum."""
    if missing := [name for name in (ModelCard.FILE, *FILES) if not (folder / name).is_file()]:
        raise SeqrankError(f"The bundle in {folder} lacks {', '.join(missing)}.")
    card = ModelCard.load(folder)
    names = [*FILES, *card.checksums.keys() & {OPTIMIZER, RERANKER}, *sentence_files(card.contract)]
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise SeqrankError(f"The bundle in {folder} lacks {', '.join(missing)}.")
    if changed := [name for name in names if file_digest(folder / name) != card.checksums.get(name)]:
        raise SeqrankError(f"The bundle in {folder} is corrupt: the checksum of {changed[0]} does not match.")
    return card
