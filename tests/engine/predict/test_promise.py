"""The promise, by simulation: the real sampler, fit, certification and cascade on made-up logits."""

from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from engine import Task
from engine.io.journal import Journal
from engine.io.source import Source
from engine.model.budget import ChunkBudget
from engine.model.logits import unscored
from engine.predict.agreement.bounds import RISK, Comparison, lower_bound
from engine.predict.agreement.certifying import certify
from engine.predict.agreement.fit import Ladder, fit_ladder
from engine.predict.agreement.plan import Plan
from engine.predict.agreement.predictor import CascadePredictor
from engine.predict.agreement.sample_scorer import SampleScorer
from engine.predict.agreement.sizing import Rung
from engine.predict.agreement.stages import Prices, Stage
from engine.predict.predictions import choose, scores_of
from engine.runtime.runner import Meter
from engine.settings.groups import Settings
from engine.text.arranger import Premises
from engine.text.corpus import Corpus
from engine.text.premises import Premise, Renderer

ROWS, LABELS, TARGET, SEEDS = 4000, 4, 0.9, 40


class World:
    """Stands in for Stages. A text is its row number; `misled` rows look to the cheap stages like other rows."""

    def __init__(
        self, seed, *, by_topic=False, misled=0.0, misleads_int8=False, positives=None, messy=False, rows=ROWS
    ):
        random = np.random.default_rng(seed)
        self.task = Task.from_labels(list("abcd"), multi_label=positives is not None)
        self.vectors = random.normal(size=(rows, LABELS))
        self.logits = 2 * self.vectors + random.normal(size=(rows, LABELS))
        if positives is not None and positives < 1:  # nothing in the embedding gives them away
            self.logits = np.where(random.random((rows, LABELS)) < positives / LABELS, 3, -6) + self.vectors / 2
        if by_topic:
            order = np.argsort(self.logits.argmax(1) + self.logits.max(1) / 100)
            self.vectors, self.logits = self.vectors[order], self.logits[order]
        looks = np.where(np.arange(rows) >= rows * (1 - misled), random.permutation(rows), np.arange(rows))
        self.vectors = self.vectors[looks]
        self.tables = {
            Stage.PAIRS: self.logits,
            Stage.SHARED: self.logits[looks] + random.normal(0, 0.8, self.logits.shape),
            Stage.INT8: self.logits[looks if misleads_int8 else slice(None)]
            + random.normal(0, 0.05, self.logits.shape),
        }
        self.tokens, self.numbers = np.full(rows, 20), np.arange(rows)
        if messy:  # lengths vary, rare positives are long, and a few texts fill a fifth of the rows
            self.tokens = random.lognormal(3, 0.8, rows) * np.where(
                self.logits.max(1) > 0, 10 if (positives or 1) < 1 else 1, 1
            )
            self.numbers = np.where(random.random(rows) < 0.2, random.integers(20, size=rows), self.numbers)
        self.texts = [f"{number} of {seed}" for number in self.numbers]
        table = pa.table({"text": [*[""] * (500 * messy), *self.texts]})
        self.corpus = Corpus(Source.of(table), Renderer(table.schema, None, None))
        self.int8, self.shared, self.near_tie = True, True, 0.25
        self.budget = ChunkBudget(1e9, LABELS, 1, 1)
        self.exact = SimpleNamespace(arranger=SimpleNamespace(truncates=lambda premises, _: False), fill=self.fill)
        self.exact.remembering = lambda _: self.exact
        self.scored_exactly = np.zeros(self.logits.shape, int)

    def rows(self, premises):
        return [int(premise.string.split()[0]) for premise in premises.items]

    def score(self, stage, premises, wanted, meter, memory=None):
        logits, rows = unscored(*wanted.shape), self.rows(premises)
        logits["entailment"][wanted] = logits["margin"][wanted] = self.tables[stage][rows][wanted]
        self.scored_exactly[rows] += wanted & (stage is Stage.PAIRS)
        return logits

    def fill(self, logits, premises, hypotheses, wanted, meter):
        missing = wanted & np.isnan(logits["entailment"])
        logits[missing] = self.score(Stage.PAIRS, premises, missing, meter)[missing]

    def shifts(self, premises, meter, memory=None):
        return np.zeros((len(premises), LABELS))

    def embed(self, premises, meter):
        return np.eye(LABELS) if premises.items[0].string.startswith("This") else self.vectors[self.rows(premises)]

    def lengths(self, premises):
        return self.tokens[self.rows(premises)]

    def prices(self):
        return Prices(0.1, 0.6, np.full(LABELS, 10), np.full(LABELS, 4))

    def identity(self, drafts=True):
        return b""

    def models(self, former=False):
        return []

    def certify(self, plans, seed):
        return certify(
            SampleScorer(self, Journal(), Meter()), self.corpus, Settings(agreement=TARGET, plan=plans, seed=seed)
        )

    def run(self, plans, seed):
        certificate = self.certify(plans, seed)
        judgement = CascadePredictor(self, certificate).predict(Premises(list(map(Premise, self.texts))), Meter())
        comparison = Comparison(judgement.chosen, choose(self.task, scores_of(self.task, self.logits[self.numbers])))
        return SimpleNamespace(
            agreement=comparison.agreeing / len(self.texts),
            comparison=comparison,
            judgement=judgement,
            **certificate.summary,
        )


def assert_promise_holds(runs):
    broken = sum(run.agreement < TARGET for run in runs)
    assert broken <= stats.binom.ppf(0.99, len(runs), RISK)


@pytest.mark.parametrize("world", [{"by_topic": True}, {"messy": True}, {"messy": True, "positives": 1}], ids=str)
def test_the_promise_holds_and_saves_work(tmp_path, world):
    runs = [World(seed, **world).run(tmp_path / str(seed), seed) for seed in range(SEEDS)]
    assert_promise_holds(runs)
    assert all(run.certified and run.relative_cost < 0.5 for run in runs)
    assert np.mean([run.agreement for run in runs]) < 0.98  # the allowance is used, not hoarded


def test_the_promise_holds_on_a_few_hundred_rows_and_they_gain(tmp_path):
    worlds = [World(seed, rows=300) for seed in range(SEEDS)]
    assert_promise_holds([world.run(tmp_path / str(seed), seed) for seed, world in enumerate(worlds)])
    assert np.mean([world.scored_exactly.mean() for world in worlds]) < 0.35


def test_a_plan_learns_from_each_input_and_is_never_tested_on_what_it_has_learnt(tmp_path):
    nights = [World(seed % 2).run(tmp_path, 0) for seed in range(4)]
    assert [night.plan for night in nights] == ["fitted", "stored", "stored", "stored"]
    assert all(earlier.fit_rows + 0.7 * earlier.sample_rows < later.fit_rows for earlier, later in pairwise(nights))
    assert nights[2].sample_agreement < 0.99  # the first night's sample again would agree throughout


def test_the_promise_holds_when_the_input_drifts_away_from_a_stored_plan(tmp_path):
    """The drift lies at the end of the input, and ranges across the point where the stored plan stops serving."""
    assert World(1000).run(tmp_path, 0).plan == "fitted"
    (stored,) = tmp_path.iterdir()
    plan, runs = stored.read_bytes(), []
    for seed, misled in enumerate(np.linspace(0.02, 0.5, SEEDS)):
        stored.write_bytes(plan)
        runs.append(World(seed, misled=misled, misleads_int8=seed % 4 == 3).run(tmp_path, seed))
    assert_promise_holds(runs)
    assert (runs[0].plan, runs[0].risk) == ("stored", RISK)
    assert any(run.certified and run.plan == "refitted" for run in runs)
    assert sum(run.certified for run in runs) >= SEEDS / 2


def test_when_no_plan_passes_every_row_is_exact(tmp_path, monkeypatch):
    monkeypatch.setattr("engine.predict.agreement.fit.TOLERANCES", np.array([0.45]))  # trusts the embedding alone
    monkeypatch.setattr("engine.predict.agreement.fit.STEPS", np.array([0]))
    world = World(0, misled=1)
    run = world.run(tmp_path, 0)
    assert (run.certified, run.reason, run.agreement) == (False, "no plan passed", 1)
    assert (world.scored_exactly >= 1).all()


@pytest.mark.parametrize("positives", [0.03, 0.003])
def test_rare_labels_are_not_dropped_even_in_long_texts(tmp_path, positives):
    runs = [World(seed, positives=positives, messy=True).run(tmp_path / str(seed), seed) for seed in range(8)]
    found, held = (sum(count(run.comparison).sum() for run in runs) for count in (lambda c: c.found, lambda c: c.exact))
    assert found / held >= 0.98
    assert all(set(run.judgement.decided_by.ravel()) <= {*run.stages, "exact"} for run in runs if run.certified)


@pytest.mark.parametrize("risk", [RISK, 2 * RISK])
def test_a_cascade_just_short_of_the_target_passes_at_most_as_often_as_the_risk(tmp_path, monkeypatch, risk):
    """The worst case, and the only one in which the whole risk is used. Twice the risk must show."""
    world, trials = World(0), 800
    world.certify(tmp_path, 0)
    (stored,) = tmp_path.iterdir()
    plan = Plan.from_bytes(stored.read_bytes())[:100]
    cascade = replace(fit_ladder(plan, world.task, world.prices(), TARGET).rungs[0].cascade, shared=None, tolerance=1.0)
    ours = cascade.settle(cascade.features(world.vectors), world.tokens, 0 * world.logits, None).logits
    wrong = np.arange(len(ours)) % 1000 < 102
    world.logits[:] = np.where(wrong[:, None], -ours, ours)
    monkeypatch.setattr(
        "engine.predict.agreement.certifying.fit_ladder", lambda *_: Ladder([Rung(cascade, 0.1, 0.06)], 1, None)
    )
    monkeypatch.setattr("engine.predict.agreement.certifying._store", lambda *_: None)
    stored.unlink()
    monkeypatch.setattr("engine.predict.agreement.certifying.RISK", risk)
    monkeypatch.setattr(SampleScorer, "plan", lambda *_: plan)
    passed = sum(world.certify(tmp_path, seed).summary["certified"] for seed in range(trials))
    assert (passed <= RISK * trials) == (risk == RISK), passed


def test_predicting_nothing_does_not_pass():
    exact = np.zeros((400, 3), bool)
    exact[:12, 0] = True
    nothing = Comparison(np.zeros_like(exact), exact)
    assert lower_bound(nothing.agreeing, 400, RISK) > TARGET
    assert not nothing.keeps_rare_labels(TARGET)
    assert Comparison(exact, exact).keeps_rare_labels(TARGET)


def test_sampled_rows_are_exact_and_computed_once(tmp_path):
    world = World(0)
    run = world.run(tmp_path, 0)
    sampled = run.judgement.decided_by == "exact"
    assert 0.9 * run.sample_rows < sampled.sum() <= run.sample_rows
    assert (world.scored_exactly[sampled] == 1).mean() > 0.97  # but for the few that were drafted for the fit too
    np.testing.assert_allclose(run.judgement.scores[sampled], scores_of(world.task, world.logits[sampled]), atol=1e-6)


@given(st.integers(1, 2000), st.floats(0, 1), st.sampled_from([0.05, 0.025]))
def test_the_bound_is_scipys_exact_one(rows, share, risk):
    agreeing = round(rows * share)
    theirs = stats.binomtest(agreeing, rows, alternative="greater").proportion_ci(1 - risk, "exact").low
    assert lower_bound(agreeing, rows, risk) == pytest.approx(theirs, abs=1e-9)
