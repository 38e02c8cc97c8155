"""How well `sample`, `estimate` and `--explain` do, on the sets and the stored scores of the blend's benchmark."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.accuracy_sets import LAST_ROWS, split_set
from benchmarks.blend import Models, Trial, reported, set_arguments
from benchmarks.harness import report, timed, with_mean
from engine import Classifier
from engine.analysis.shares.correction import Coded, Correction
from engine.analysis.shares.lottery import Lottery, allotted, teaching, telling
from engine.analysis.tuning.evidence import score_all
from engine.predict.predictions import choose, scores_of
from engine.runtime.runner import Meter

CODED, COPIES = 200, 20  # the corpus is the set's rows many times over, so that the sample is a small part of it
RARE = 0.02
GROUP_SHARES = (0.6, 0.3, 0.08, 0.02)
PEER_DRAWS = 20
LARGE_ROWS = 10_000_000


class Population:
    def __init__(self, truth: np.ndarray, scores: np.ndarray, lengths: np.ndarray) -> None:
        self.truth, self.scores = np.tile(truth.astype(float), (COPIES, 1)), np.tile(scores, (COPIES, 1))
        # By length, so that the groups differ in their labels and in the model's mistakes.
        ranks = np.argsort(np.argsort(lengths, kind="stable")) / len(lengths)
        self.groups = np.tile(np.searchsorted(np.cumsum(GROUP_SHARES), ranks, "right"), COPIES)
        self.shares, self.means = self.truth.mean(0), self.scores.mean(0)
        self._weights = telling(self.scores, self.means)

    def draw(self, seed: int, design: str) -> tuple[np.ndarray, np.ndarray]:
        rows = len(self.truth)
        if design == "simple":
            return np.random.default_rng(seed).choice(rows, CODED, replace=False), np.full(CODED, CODED / rows)
        groups = self.groups * (design == "by group")
        lottery = Lottery(allotted(np.bincount(groups), CODED), seed)
        lottery.add(np.arange(rows), groups, self._weights)
        return lottery.drawn()

    def correction(self, seed: int, design: str) -> Correction:
        places, probabilities = self.draw(seed, design)
        return Correction(Coded(self.truth[places], self.scores[places], probabilities, self.groups[places]), True)

    def estimates(self, draws: int, design: str = "leaning") -> np.ndarray:
        """[3, draws, labels]"""
        return np.stack([self.correction(seed, design).shares(self.means, len(self.truth)) for seed in range(draws)], 1)

    def group_coverage(self, draws: int, design: str) -> float:
        """Of the group that is covered least often."""
        members = [self.groups == group for group in range(len(GROUP_SHARES))]
        facts = [(self.scores[own].mean(0), own.sum(), self.truth[own].mean(0)) for own in members]
        hits = [
            [
                covers(correction.shares(means, rows, group), shares)[shares > 0].mean()
                for group, (means, rows, shares) in enumerate(facts)
            ]
            for correction in (self.correction(seed, design) for seed in range(draws))
        ]
        return float(np.mean(hits, 0).min())

    def worth(self, estimates: np.ndarray) -> float:
        """The median over the labels of a plain random sample's squared error, over ours."""
        plain = self.shares * (1 - self.shares) / CODED * (1 - CODED / len(self.truth))
        return float(np.median((plain / ((estimates[0] - self.shares) ** 2 + 1e-30).mean(0))[self.shares > 0]))


def covers(estimates: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return (estimates[1] <= shares + 1e-12) & (shares - 1e-12 <= estimates[2])


def estimating(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    models, rows = Models(options), {}
    for name in options.sets:
        data = split_set(options.folder, name, reported(name, options))
        known = data.early if options.early else data.last
        scores = scores_of(data.task, score_all(data.task, known.premises, models.scorer, Meter()))
        lengths = np.array([len(premise.text) for premise in known.premises])
        real, useless = (
            Population(known.truth, some, lengths) for some in (scores, np.random.default_rng(0).permutation(scores))
        )
        found, blind, used = real.estimates(options.draws), useless.estimates(options.draws), real.shares > 0
        hits = covers(found, real.shares).mean(0)
        rare = used & (real.shares <= max(RARE, real.shares[used].min()))
        rows[name] = {
            "coverage": hits[used].mean(),
            "rarest labels": hits[rare].mean(),
            "worst group": min(real.group_coverage(options.draws, design) for design in ("leaning", "by group")),
            "useless model": covers(blind, real.shares).mean(0)[used].mean(),
            "worth": real.worth(found),
            "worth, useless": useless.worth(blind),
        } | (_beside_ppi(real, options) if options.peer_python else {})
    return with_mean(rows)


def _beside_ppi(population: Population, options: argparse.Namespace) -> dict[str, float]:
    """On the same simple random samples, and on at most ten labels."""
    labels = np.argsort(-population.shares, kind="stable")[: min(10, np.count_nonzero(population.shares))]
    draws = [population.draw(seed, "simple")[0] for seed in range(PEER_DRAWS)]
    np.savez(
        path := options.work / "ppi.npz",
        truth=population.truth,
        scores=population.scores.astype(float),
        draws=draws,
        labels=labels,
    )
    theirs = float(subprocess.check_output([options.peer_python, Path(__file__).with_name("ppi_peer.py"), path]))
    _, low, high = population.estimates(PEER_DRAWS, "simple")
    return {"width ÷ ppi's": (high - low)[:, labels].mean() / theirs}


def teaching_rounds(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """Three rounds of 50 from the early rows, each followed by `tune`, against as many random rows."""
    models, rows = Models(options), {}
    for name in options.sets:
        trial = Trial(split_set(options.folder, name, reported(name, options)), models)
        picked, random = [], [trial.points(trial.tuned(150, seed)) for seed in range(options.rounds)]
        for seed in range(options.rounds):
            task, used = trial.task, np.zeros(0, int)
            for round in range(3):
                chosen = choose(task, scores := trial.scores(task, trial.early))
                left, lottery = np.delete(np.arange(len(scores)), used), Lottery(np.array([50]), [seed, round])
                lottery.add(left, np.zeros(len(left), int), teaching(scores, chosen, chosen.sum(0), False)[left])
                used = np.union1d(used, lottery.ranked())
                task = trial.tuned_on(trial.data.early.take(used), seed)
            picked.append(trial.points(task))
        rows[name] = {"random": float(np.mean(random)), "for training": float(np.mean(picked))}
    return with_mean(rows)


def explaining(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """The predicted label's score without the evidence, and without as many words from a random place."""
    rows, random = {}, np.random.default_rng(0)
    for name in options.sets:
        data = split_set(options.folder, name, options.explained_rows)
        texts, results, seconds = [premise.text for premise in data.last.premises], {}, {}
        for explain in (False, True):
            classifier, started = Classifier(data.task, precision="int8", explain=explain), time.monotonic()
            results[explain], seconds[explain] = classifier.classify(texts).to_pylist(), time.monotonic() - started
        without, by_chance = [], []
        for row in results[True]:
            text, span = row["text"], row["evidence"]
            words, size = text.split(), len(span["text"].split())
            start = random.integers(len(words) - size + 1)
            without.append(" ".join((text[: span["start"]] + text[span["end"] :]).split()) or ".")
            by_chance.append(" ".join(words[:start] + words[start + size :]) or ".")
        again = Classifier(data.task, precision="int8")
        drops = [
            float(
                np.mean(
                    [
                        row["confidence"] - new[row["prediction"]]
                        for row, new in zip(results[True], again.classify(some)["scores"].to_pylist(), strict=True)
                    ]
                )
            )
            for some in (without, by_chance)
        ]
        rows[name] = {"drop": drops[0], "drop at random": drops[1], "time ÷ plain": seconds[True] / seconds[False]}
    return with_mean(rows)


def at_scale(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """Both commands on the classified speeches, repeated to ten million rows."""
    data, path = split_set(options.folder, "speeches", LAST_ROWS), options.work / "large.parquet"
    classifier = Classifier(data.task, precision="int8", cache=options.work / "scores")
    table = pa.concat_tables([classifier.classify(data.last.table.select(["text", "label", "doc_id"]))] * 32)
    with pq.ParquetWriter(path, table.schema) as writer:
        for _ in range(-(-LARGE_ROWS // len(table))):
            writer.write_table(table)
    engine, sheet = (sys.executable, "-m", "engine"), options.work / "sheet.parquet"
    rows = {"sample": timed(*engine, "sample", path, "-o", sheet, "--overwrite")}
    known = dict(zip(table["text"].to_pylist(), table["label"].to_pylist(), strict=True))
    coded = [row | {"label": known[row["text"]]} for row in pq.read_table(sheet).to_pylist()]
    pq.write_table(pa.Table.from_pylist(coded), sheet)
    return rows | {"estimate": timed(*engine, "estimate", path, "--coded", sheet, "--by", "doc_id")}


PARTS = {"estimate": estimating, "scale": at_scale, "training": teaching_rounds, "explain": explaining}


def main() -> None:
    parser = set_arguments(__doc__, PARTS)
    parser.add_argument("--explained-rows", type=int, default=200)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--early", action="store_true", help="simulate on the early rows, to choose settings")
    options = parser.parse_args()
    for part in options.parts:
        report(f"shares-{part}", PARTS[part](options), options.work)


if __name__ == "__main__":
    main()
