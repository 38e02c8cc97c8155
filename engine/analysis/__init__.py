"""Known labels and what is measured against them: `evaluate`, `tune` and `bench`. Uses `predict`."""

from engine.analysis.benching import bench, compare
from engine.analysis.evaluation import evaluate
from engine.analysis.intervals import gain_interval, measure
from engine.analysis.known.annotations import LABEL
from engine.analysis.known.cells import label_key
from engine.analysis.known.coding import labels_in
from engine.analysis.known.labelled import Labelled, render
from engine.analysis.known.loading import inferred_task, load_labelled, read_labelled, read_table
from engine.analysis.known.related import groups, related_rows, without_straddlers
from engine.analysis.known.seen import are_seen, pack_hashes
from engine.analysis.metrics import Counts, aim, by_label, overall, plain
from engine.analysis.pages import page
from engine.analysis.shares.estimating import estimate
from engine.analysis.shares.sampling import sample
from engine.analysis.tuning.after_training import tune_trained
from engine.analysis.tuning.blend_fitter import Scored, blended_logits
from engine.analysis.tuning.evidence import score_all, wordings_of
from engine.analysis.tuning.thresholds import rescaled, retuned
from engine.analysis.tuning.tune import tune
