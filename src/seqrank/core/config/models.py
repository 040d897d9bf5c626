"""The `train` and `models` sections: how to train, and each model's architecture."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, StringConstraints, model_validator

from seqrank.core.config.section import Section

Activation = Literal["dice", "prelu", "relu", "sigmoid"]
SignalGroup = Literal["counters", "similarity", "affinity"]
ModelName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]
Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
Share = Annotated[float, Field(ge=0, lt=1)]

_AS_PUBLISHED: dict[str, Any] = {
    "signals": (),
    "actions": False,
    "listwise": 0,
    "id_dropout": 0.05,
    "small_width": 8,
    "ids_in_time": False,
    "averaging": 1,
    "learning_rate": 0.001,
    "table_optimizer": "adam",
    "table_learning_rate": 0.001,
}


class TrainConfig(Section):
    models: tuple[ModelName, ...] = Field(("din", "dmr", "rib"), min_length=1)
    """The models to train. The best on validation becomes the challenger."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU if there is one; `cuda` fails at once without."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Precision of matrix products in training. `auto` is bf16 where supported. Serving is always fp32."""
    threads: PositiveInt | None = None
    """Threads for each training process. Null divides a machine's cores among its processes."""
    cuda_graphs: bool = False
    """Replay each step as one CUDA graph. Check it on your GPU with `python -m benchmarks.gpu` first."""
    checkpoint_seconds: NonNegativeFloat = 300
    """Seconds between checkpoints, from which a killed or pre-empted training resumes."""
    epochs: PositiveInt = 8
    """The most passes over the training window. The best epoch on validation is kept."""
    patience: PositiveInt = 1
    """Stop after this many epochs, and at least 50,000 requests, without a better validation GAUC."""
    budget: PositiveInt = 1_200_000
    """The most requests to train on, over all epochs. No epoch starts that would exceed it."""
    batch: PositiveInt | None = None
    """Requests in a step, over all processes. By default a thousandth of an epoch, from 128 to 512."""
    negatives: int = Field(7, ge=1, le=1000)
    """Sampled negatives beside each positive, drawn afresh each epoch."""
    catch_up: bool = True
    """Finish with a pass over the validation window, so that the model sees the newest data allowed."""
    warm_start: bool | Literal["auto"] = "auto"
    """Start from the champion's weights and train on what is new. `auto`: with 500,000 requests or more."""
    warm_requests: PositiveInt = 40_000
    """A warm start trains on at most this many of the newest requests. All events still feed the features."""
    warm_starts_in_a_row: PositiveInt = 7
    """After this many warm starts in a row, train from scratch."""


class ModelConfig(Section):
    """What every model has. A preset only changes defaults: keys given beside it still apply."""

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "default": {},
        "paper": _AS_PUBLISHED | {"small_width": 32, "head": (200, 80), "activation": "dice"},
    }

    preset: str = "default"
    """`default`, or `paper` for the model as published; DMR also has `code`, its authors' variant."""
    signals: tuple[SignalGroup, ...] = ("counters", "similarity", "affinity")
    """The groups of hand-made features that the model reads."""
    actions: bool = True
    """Whether attention sees each event's behaviour, dwell, time gap and position."""
    bins: int = Field(8, ge=1, le=64)
    """Pieces in the piecewise-linear encoding of each signal."""
    width: PositiveInt = 32
    """Embedding width of the item id, and of fields with more than 1,000 values."""
    small_width: PositiveInt = 16
    """Embedding width of the other fields."""
    head: Widths = (128, 64)
    """Hidden layers of the head."""
    activation: Activation = "relu"
    """The activation function of the head, and of DIN's activation unit."""
    listwise: NonNegativeFloat = 8
    """Weight of a softmax loss over each request's candidates, relative to the log loss."""
    id_dropout: Share = 0.5
    """Share of item ids that training replaces by "unknown"."""
    ids_in_time: bool = True
    """In training, hide the ids that a model trained at the time of the request would not have had."""
    regularization: NonNegativeFloat = 0
    """Lambda of DIN's mini-batch-aware regularisation of the embeddings."""
    averaging: PositiveInt = 150
    """The shipped dense weights are a running average over about this many steps."""
    learning_rate: PositiveFloat = 0.002
    """Adam's learning rate for the dense weights."""
    table_optimizer: Literal["adagrad", "adam"] = "adagrad"
    """Row-wise Adagrad or lazy Adam. Both touch only the rows that a batch uses."""
    table_learning_rate: PositiveFloat = 0.1
    """The learning rate for the embedding tables."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if (preset := str(given.get("preset", "default"))) not in cls.PRESETS:
            raise ValueError(f'unknown preset "{preset}". Presets: {", ".join(cls.PRESETS)}.')
        return cls.PRESETS[preset] | given


class DinConfig(ModelConfig):
    PRESETS = {
        "default": {},
        "paper": ModelConfig.PRESETS["paper"]
        | {"attention": (80, 40), "regularization": 0.01, "product": False},
    }

    attention: Widths = (32,)
    """Hidden layers of the activation unit."""
    product: bool = True
    """Give the head the product of the interest and the candidate too."""
    softmax: bool = False
    """Normalise the weights. The paper does not, since their total carries the strength of interest."""


_DMR_PAPER = _AS_PUBLISHED | {
    "head": (512, 256, 128),
    "activation": "prelu",
    "batch_norm": True,
    "sum_features": False,
    "auxiliary": "negative_sampling",
    "auxiliary_negatives": 8,  # the loss sums over them, and thousands would drown the ranking loss
}


class DmrConfig(ModelConfig):
    PRESETS = {
        "default": {},
        "paper": _DMR_PAPER,
        "code": _DMR_PAPER
        | {
            "attention": "mlp",
            "sum_features": True,
            "auxiliary": "sampled_softmax",
            "auxiliary_negatives": 2000,
            "match_on": "category",
        },
    }

    attention: Literal["tanh", "mlp"] = "tanh"
    """The paper's additive attention, or the four-way join of its authors' code."""
    attention_width: PositiveInt = 32
    """Hidden width of the tanh attention."""
    user_to_item: bool = True
    """Whether to use the user-to-item network."""
    item_to_item: bool = True
    """Whether to use the item-to-item network."""
    positions: bool = True
    """Position embeddings in both networks' queries."""
    shared_table: bool = False
    """Use the input embeddings as the output table."""
    match_on: str = "item_id"
    """What the user-to-item network predicts: `item_id`, or a categorical item attribute."""
    auxiliary: Literal["negative_sampling", "sampled_softmax"] = "sampled_softmax"
    """The auxiliary match loss."""
    auxiliary_weight: NonNegativeFloat = 0.1
    """The weight of the auxiliary loss. 0 switches it off."""
    auxiliary_negatives: PositiveInt = 256
    """Negatives for the auxiliary loss, drawn by frequency and shared by a batch."""
    sum_features: bool = True
    """Give the head the history's sum and its product with the candidate."""
    batch_norm: bool = False
    """Normalise the head's input."""


class RibConfig(ModelConfig):
    PRESETS = {
        "default": {},
        "paper": _AS_PUBLISHED
        | {
            "width": 64,
            "hidden": 64,
            "dropout": 0.5,
            "word2vec": True,
            "rank_by_logit": True,
            "next_item_weight": 1,
            "next_item_negatives": 20_000,
        },
    }

    cell: Literal["gru", "lstm"] = "gru"
    """The recurrent layer."""
    hidden: PositiveInt = 32
    """The width of the recurrent layer."""
    behavior: bool = True
    """Each step's behaviour is an input."""
    dwell: bool = True
    """Each step's dwell bucket is an input."""
    dropout: Share = 0.2
    """Dropout on the recurrent layer's state."""
    word2vec: bool = False
    """Start the embeddings from skip-gram over the training sequences."""
    rank_by_logit: bool = False
    """Score a candidate by its next-item logit alone, with no head."""
    next_item_weight: NonNegativeFloat = 0.1
    """Weight of the next-item cross-entropy."""
    next_item_negatives: PositiveInt = 256
    """The softmax is over all items if there are no more than this, and otherwise over this many samples."""


class ModelsConfig(Section):
    din: DinConfig = DinConfig()
    dmr: DmrConfig = DmrConfig()
    rib: RibConfig = RibConfig()
    base: ModelConfig = ModelConfig()
    other: dict[ModelName, dict[str, Any]] = {}
    """Settings of models that you add, by name. Each model checks its own."""

    def section(self, name: str) -> dict[str, Any]:
        known = getattr(self, name, None)
        return known.model_dump(mode="json") if isinstance(known, ModelConfig) else self.other.get(name, {})
