"""The objectives, and the one loop that trains a student on them. Uses `training.model`."""

from training.learning.loop import Schedule, fit
from training.learning.methods import (
    deciding_options,
    for_fixed_head,
    head_kind,
    learn,
    progress_file,
    record_of,
    sampling_ratios,
)
from training.learning.objectives import Classifying, Examples
from training.learning.pairs import learn_pairs, read_pairs
from training.learning.unlabelled import corpus_digest, read_unlabelled
