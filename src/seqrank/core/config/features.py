"""The `features` and `requests` sections: the model's inputs, and the requests to train and evaluate on."""

from datetime import datetime
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from seqrank.core.config.section import Section


class SimilarityConfig(Section):
    neighbours: int = Field(64, ge=1, le=1000)
    """Co-visited items kept for each item."""
    window: int = Field(25, ge=1, le=1000)
    """Two items are co-visited when a user first touched them at most this many items apart."""
    rank: int = Field(64, ge=4, le=512)
    """Width of the low-rank item vectors."""


class FeaturesConfig(Section):
    history: int = Field(50, ge=1, le=1000)
    """Events in a user's history."""
    long_history: int = Field(0, ge=0, le=10_000)
    """Events that the long-history signals read, if more than `history`. Attention does not read them."""
    user_exposures: int = Field(200, ge=0, le=2000)
    """With impressions, how many of the items last shown to a user are features. 0 switches that off."""
    half_lives_hours: tuple[PositiveFloat, ...] = Field((0.2, 1, 5, 24, 168, 1080, 8760), min_length=1)
    """Half-lives of the item counters."""
    exposure_half_lives_hours: tuple[PositiveFloat, ...] = Field((0.1, 0.5, 3, 24, 720), min_length=1)
    """Half-lives of the counters of an item's impressions and of their clicks."""
    dwell_cuts: tuple[PositiveFloat, ...] = (15, 40, 100, 600)
    """Edges of the dwell buckets, in seconds."""
    similarity: SimilarityConfig = SimilarityConfig()
    snapshots: int = Field(12, ge=1, le=200)
    """Similarity snapshots across the training window. A request uses the newest one before it."""
    item_ids: bool | Literal["auto"] = "auto"
    """Whether items get embeddings of their own. `auto`: unless most events are on items under a day old."""
    min_count: PositiveInt = 3
    """Events that an item needs for an embedding of its own; the rest share a trained fallback row."""
    min_users: PositiveInt = 5
    """Users who must share a profile's or a context's value, or word, before it enters a bundle."""
    max_vocabulary: PositiveInt = 2_000_000
    """The most values with an embedding, per field. The most frequent are kept."""
    sentence_model: str | None = None
    """A sentence model in ONNX for text fields: a folder, or `owner/name[@revision]` on Hugging Face."""
    vector_dimensions: int = Field(64, ge=1, le=1024)
    """The dimensions that vector fields, and the sentence model's vectors, are reduced to."""


class RequestsConfig(Section):
    target_behaviors: tuple[str, ...] | None = None
    """Without impressions, the behaviours that are positives. Null means all but `data.history_only`."""
    repeats: bool = True
    """Whether a user's return to an item is a positive too. If so, their earlier items are also negatives."""
    max_training: PositiveInt = 1_000_000
    """Train on at most this many of the newest requests. Older events still feed every feature."""
    max_per_user: PositiveInt = 2000
    """Only this many of a user's newest requests count, so that one robot cannot steer training."""
    window_users: PositiveInt = 5000
    """Users with both labels that the validation and gate windows aim for, within a tenth of all requests."""
    window_per_user: PositiveInt = 100
    """Requests of one user that count in a window, so that nobody dominates the gate."""
    evaluation_negatives: int = Field(10, ge=1, le=1000)
    """Sampled negatives beside each positive in the validation and gate windows."""
    stale_share: float = Field(0.2, ge=0, le=1)
    """Share of training requests that see stale features, as they are between nightly loads."""
    stale_hours: tuple[NonNegativeFloat, NonNegativeFloat] = (0, 26)
    """The shortest and longest lag of those stale features, in hours."""
    validation_from: datetime | None = None
    """A fixed start for the validation window, in place of sizing it by users."""
    gate_from: datetime | None = None
    """A fixed start for the gate window."""
