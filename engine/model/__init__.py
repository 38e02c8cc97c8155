"""Finds, converts and loads models, and scores pairs with them. Uses `runtime` and `task`."""

from engine.model.budget import BYTES_A_TOKEN, ChunkBudget
from engine.model.cache import PairKeys, ScoreCache
from engine.model.calibration import Sample
from engine.model.embedder import Embedder, default_embedder, embedder_beside, embedder_for
from engine.model.entailment import CONTRADICTION, ENTAILMENT, find_outputs, output_names
from engine.model.exporting import CALIBRATION_ROWS, export_model
from engine.model.loading import (
    can_use_int8,
    is_int8,
    load_embedder,
    load_scorer,
    place_model,
    scorer_of,
    shared_loader,
)
from engine.model.logits import LOGITS, any_truncated, unscored
from engine.model.near_ties import Arbiter, near_tie_margin
from engine.model.resolving import derived_path, describe_model, resolve, to_int8, with_model
from engine.model.scorer import Scorer
