"""Turns premises into predictions, exactly or by a certified cascade. Uses `model`."""

from engine.predict.blending import embed_texts
from engine.predict.exact import ExactPredictor
from engine.predict.explaining import Passage, find_evidence
from engine.predict.job import Job, jobs_for
from engine.predict.predictions import Predictions, Predictor, choose, decide, deciding, predict_all, scores_of
from engine.predict.rules import Ruling, apply_rules
