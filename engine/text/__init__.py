"""Turns rows into premises, and premises and hypotheses into the model's input. Uses `io`."""

from engine.text.arranger import Arranger, Premises
from engine.text.corpus import Corpus, Texts, open_corpus, open_rows
from engine.text.layout import IN_BLOCKS, ON_CPU, ON_GPU, Batch, Sequences
from engine.text.premises import Part, Premise, Renderer, expected_column, has_context
from engine.text.tokens import Tokenizer
from engine.text.windows import Windows
