"""The objectives, and the one loop that trains a student on them. Uses `training.model`."""

from training.learning.assessing import assess
from training.learning.loop import Schedule, fit
from training.learning.methods import for_fixed_head, head_kind, learn, record_of, sampling_ratios
from training.learning.naming import deciding_options, former_options, progress_file, splits_as_before
from training.learning.objectives import Classifying, Examples
from training.learning.pairs import learn_pairs, read_pairs
from training.learning.unlabelled import corpus_digest, read_unlabelled
