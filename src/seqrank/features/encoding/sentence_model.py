"""Fetches and runs a pretrained sentence model in ONNX, and keeps the vectors of texts that are known."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import mmh3
import numpy as np

from seqrank.core.documents import digest, file_digest
from seqrank.core.errors import InputError
from seqrank.features.data.arrays import Array

# The model's files in a dataset and in a bundle.
GRAPH, TOKENIZER, POOLING = "sentence_model.onnx", "sentence_tokenizer.json", "sentence_pooling.json"
# Prefixes of `KnownSentences`. Users' and requests' texts may be personal, so theirs stay in the dataset.
OF_ITEMS, OF_REQUESTS = "item_sentences.", "request_sentences."
_ARRAYS = ("keys.npy", "coordinates.npy")
BUNDLE_FILES = (GRAPH, TOKENIZER, POOLING, *(OF_ITEMS + name for name in _ARRAYS))
DATASET_FILES = (*BUNDLE_FILES, *(OF_REQUESTS + name for name in _ARRAYS))
MAX_TOKENS = 128
SETTING = "features.sentence_model"


def fetch(source: str, folder: Path) -> str:
    """Copies a model into `folder`, and returns the digest of its files.

    `source` is a folder, or a repository on the Hugging Face Hub with an optional `@revision`.
    """
    origin = Path(source) if Path(source).is_dir() else _download(source)
    graph = next(
        (each for each in (origin / "onnx/model.onnx", origin / "model.onnx") if each.is_file()), None
    )
    if graph is None or not (origin / "tokenizer.json").is_file():
        raise InputError(f'{SETTING}: "{source}" needs tokenizer.json, and onnx/model.onnx or model.onnx.')
    shutil.copyfile(graph, folder / GRAPH)
    shutil.copyfile(origin / "tokenizer.json", folder / TOKENIZER)
    pooling = origin / "1_Pooling/config.json"  # where Sentence Transformers says how tokens are pooled
    first_token = pooling.is_file() and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token", False)
    (folder / POOLING).write_text(json.dumps({"first_token": first_token}))
    try:
        SentenceModel(folder)
    except Exception as error:  # neither library has a common class of errors
        raise InputError(f'{SETTING}: "{source}" does not run as a sentence model. {error}') from error
    return model_digest(folder)


def model_digest(folder: Path) -> str:
    return digest(*(file_digest(folder / name) for name in (GRAPH, TOKENIZER, POOLING)))


def _download(source: str) -> Path:
    from huggingface_hub import snapshot_download

    repository, _, revision = source.partition("@")
    wanted = ["onnx/model.onnx", "model.onnx", "tokenizer.json", "1_Pooling/config.json"]
    try:
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=wanted))
    except (OSError, ValueError) as error:
        raise InputError(
            f'{SETTING}: "{source}" is no folder, and could not be fetched from the Hugging Face Hub. {error}'
        ) from error


class SentenceModel:
    def __init__(self, folder: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER)).compile()
        self._truncation = Truncation(max_length=MAX_TOKENS)
        self._first_token = json.loads((folder / POOLING).read_bytes())["first_token"]
        self.length = len(self.embed("a text"))  # of its vectors

    def embed(self, text: str) -> Array:
        """Returns a text's vector. Texts run one by one, so that no vector depends on a batch's padding."""
        tokens = self._tokenizer.encode(text, padding=None, truncation=self._truncation)
        fed = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        output = self._session.run(None, {name: np.array([fed[name]], np.int64) for name in self._inputs})[0][
            0
        ]
        if output.ndim == 1:  # the graph has pooled the tokens itself
            return output
        return output[0] if self._first_token else output.mean(axis=0)


@dataclass(frozen=True)
class KnownSentences:
    """The coordinates of texts that were embedded ahead of time. Workers share them by memory-mapping."""

    keys: Array  # [texts] sorted; see `text_keys`
    coordinates: Array  # [texts, dimensions + 1]

    @classmethod
    def of(cls, texts: Sequence[str], coordinates: Array) -> KnownSentences:
        order = np.argsort(keys := text_keys(texts))
        return cls(keys[order], coordinates[order])

    def fill(self, keys: Array, out: Array) -> Array:
        """Writes the rows of `out` whose keys are known, and returns which those are."""
        if not len(self.keys):
            return np.zeros(len(keys), bool)
        rows = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        found = self.keys[rows] == keys
        out[found] = self.coordinates[rows[found]]
        return found


def text_keys(texts: Sequence[str]) -> Array:
    return np.array([mmh3.hash64(text.encode())[0] for text in texts], np.int64)
