"""Sample batches on which conversions are fitted and checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from engine.runtime import batches
from engine.settings import Layout
from engine.text import Arranger, Premise, Premises, Tokenizer
from export.folder import ModelFolder
from export.session import Feed

FIT_TOKENS = 7000  # for each layout
CHECK_TOKENS = 1800
BATCH_TOKENS = 512
HYPOTHESES_A_TEXT = {"pair": 2, "shared": 6}


@dataclass(frozen=True)
class Sample:
    name: str
    premises: Sequence[Premise]
    hypotheses: tuple[str, ...]

    def to_fit(self, folder: ModelFolder, tokenizer: Tokenizer) -> list[Feed]:
        """Two premises of every three. `to_check` gets the third."""
        premises = [premise for index, premise in enumerate(self.premises) if index % 3]
        return [feed for feeds in self._feeds(premises, folder, tokenizer, FIT_TOKENS).values() for feed in feeds]

    def to_check(self, folder: ModelFolder, tokenizer: Tokenizer) -> dict[str, list[Feed]]:
        return self._feeds(self.premises[::3], folder, tokenizer, CHECK_TOKENS)

    def _feeds(
        self, items: Sequence[Premise], folder: ModelFolder, tokenizer: Tokenizer, tokens: int
    ) -> dict[str, list[Feed]]:
        layouts: list[Layout] = ["pair", "shared"] if folder.manifest.shared_layout else ["pair"]
        premises, random, feeds = Premises(items), np.random.default_rng(0), dict[str, list[Feed]]()
        lengths = np.array([len(item.ids) for item in premises.tokens(tokenizer)])
        for layout in layouts:
            arranger, count = Arranger(folder.manifest, tokenizer, layout, truncate=True), HYPOTHESES_A_TEXT[layout]
            wanted = random.random((len(items), len(self.hypotheses))).argsort(1) < count
            cost = np.minimum(lengths, folder.manifest.max_tokens) * (count if layout == "pair" else 1) + 10 * count
            wanted[np.cumsum(cost) - cost > tokens] = False
            sequences, _ = arranger.arrange(premises, self.hypotheses, wanted)
            plan = batches(sequences.lengths, BATCH_TOKENS, 1, folder.manifest.max_tokens)
            feeds[layout] = [sequences.batch(*item).feed for item in plan]
        return feeds


def shipped_sample() -> Sample:
    texts, hypotheses = (
        files("engine.model").joinpath("sample", name).read_text(encoding="utf-8").splitlines()
        for name in ("texts.txt", "hypotheses.txt")
    )
    # The first of each share is long, so that far positions are fitted and checked too.
    long = [" ".join(texts[start::3][:count]) for start, count in ((0, 24), (1, 24), (2, 8))]
    return Sample("shipped", [Premise(text) for text in long + texts], tuple(hypotheses))
