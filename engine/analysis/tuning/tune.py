"""`engine tune`: a better task from a corpus, from a few known labels, or from both."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from engine.analysis.known.labelled import Labelled
from engine.analysis.known.loading import load_labelled
from engine.analysis.known.seen import are_seen, pack_hashes
from engine.analysis.metrics import aim
from engine.analysis.tuning.blend_fitter import BlendFitter, Scored, blend_models, blended_logits
from engine.analysis.tuning.corpus_sample import draw_sample, read_sample, sample_settings
from engine.analysis.tuning.cross_validation import FOLDS, Tuner, cross_validate
from engine.analysis.tuning.evidence import score_all
from engine.analysis.tuning.likeness import Recipe
from engine.io import check_new_file, check_targets, write_json
from engine.model import (
    Embedder,
    ScoreCache,
    Scorer,
    default_embedder,
    load_embedder,
    load_scorer,
    place_model,
    unscored,
    with_model,
)
from engine.predict import apply_rules, decide, embed_texts
from engine.runtime import Meter, Runner
from engine.settings import DEFAULT_MODEL, Settings, TuneKeywords, TuneOptions
from engine.task import GivenTask, Task, blend_path, required_task, save_task, task_path
from engine.text import Premise, Premises, open_corpus
from export.errors import UsageError
from export.folder import EMBEDDER, Manifest

log = logging.getLogger(__name__)

EXAMPLES = 5
EXCERPT = 160  # characters


def tune(
    labelled: Any,
    output: str | Path,
    task: GivenTask = None,
    *,
    unlabelled: Any = None,
    **options: Unpack[TuneKeywords],
) -> dict[str, Any]:
    """Writes the tuned task to `output`, and returns a report. `options` are those of `engine tune`.

    `labelled` and `unlabelled` are paths or tables, and either may be None.
    """
    chosen, output, meter = TuneOptions.parse(options), Path(output).expanduser(), Meter()
    _check_call(labelled is not None, unlabelled is not None, chosen)
    beside = unlabelled if labelled is None else labelled
    start, source = (
        required_task(task, chosen.settings.model, beside).unblended(),
        task_path(task, chosen.settings.model, beside),
    )
    settings, inputs = with_model(chosen.settings, start), [source]
    rows, premises = None, []
    if labelled is not None:
        rows = load_labelled(labelled, start, chosen.known, settings)
        inputs += rows.paths
        if len(np.unique(rows.documents)) < FOLDS:
            _check_output(output, chosen, inputs)
            raise UsageError(f"tune needs at least {FOLDS} labelled texts or documents, to cross-validate. Label more.")
    if unlabelled is not None:
        with open_corpus(unlabelled, chosen.known.reading, start.premise, settings.text_column) as corpus:
            inputs += corpus.source.paths
            premises = draw_sample(corpus, settings.seed)
    _check_output(output, chosen, inputs)

    # Converting to int8 takes the most memory, so it comes before any model is loaded.
    quick = sample_settings(start, premises, settings) if premises else settings
    scorer = load_scorer(quick if rows is None else settings).remembering(ScoreCache())
    embedder, models = _embedder(scorer, settings, chosen, required=rows is None)
    if rows is None:
        assert embedder
        corpus_embeddings, sample = read_sample(start, premises, scorer, embedder, meter)
        tuned = BlendFitter(start, embedder, corpus_embeddings, sample, models, Recipe()).without_labels(start)
        result = _changes(start, tuned, premises, sample, scorer)
    else:
        rows, may_blend = _untrained(rows, scorer.manifest)
        tuner = Tuner(start, rows, scorer, aim(start, chosen.known.metric), meter)
        if embedder and may_blend:
            embeddings = embed_texts(embedder, rows.premises, meter)
            if premises:
                sampler = scorer if quick == settings else scorer.variant(scorer.layout, Runner(*place_model(quick)))
                corpus_embeddings, sample = read_sample(start, premises, sampler, embedder, meter)
            else:  # the labelled texts are all that is known of the corpus
                corpus_embeddings, sample = (
                    embeddings,
                    Scored(score_all(start, rows.premises, scorer, meter), embeddings),
                )
            tuner.add_blend(BlendFitter(start, embedder, corpus_embeddings, sample, models, Recipe()), embeddings)
        tuned, result = cross_validate(tuner, settings.seed)
        tuned = replace(tuned, tuned_on=pack_hashes(rows.premises, start.tuned_on))
        result = {"rows": len(rows)} | result

    tuned = _pinned(tuned, settings, scorer.manifest)
    save_task(tuned, output, source)
    result |= {"pairs_scored": meter.pairs, "blend": tuned.blend and str(blend_path(output)), "task": tuned.to_dict()}
    if chosen.json:
        write_json(chosen.json, result)
    log.info("Wrote %s%s", output, f" and {blend_path(output)}. Keep them together." if tuned.blend else "")
    return result


def _check_call(has_labels: bool, has_corpus: bool, options: TuneOptions) -> None:
    if not (has_labels or has_corpus):
        raise UsageError("tune needs a file with known labels, a corpus after --unlabelled, or both.")
    if not options.blend and (has_corpus or options.embedder):
        raise UsageError("--unlabelled and --embedder are for the blend. Leave out either them or --no-blend.")


def _check_output(output: Path, options: TuneOptions, inputs: list[Path | None]) -> None:
    check_targets([output, blend_path(output), options.json], inputs)
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise UsageError(f"The output {output} is a task file, and must end in .yaml.")
    for path in (output, blend_path(output)):
        check_new_file(path, (), options.overwrite)


def _embedder(
    scorer: Scorer, settings: Settings, options: TuneOptions, required: bool
) -> tuple[Embedder | None, dict[str, Any]]:
    """With what a blend records of both models."""
    if not options.blend:
        return None, {}
    try:
        embedder = load_embedder(scorer, settings, options.embedder)
    except UsageError as error:
        if required or options.embedder:
            raise
        log.warning("There is no embedding model, so only wordings and thresholds are tuned. %s", error)
        return None, {}
    is_bundled = not options.embedder and (scorer.runner.folder.path / EMBEDDER).is_dir()
    name = embedder.manifest.source if is_bundled else options.embedder or default_embedder(scorer.manifest)
    return embedder, blend_models(scorer.manifest, embedder.manifest, _absolute(name))


def _untrained(rows: Labelled, model: Manifest) -> tuple[Labelled, bool]:
    """The rows to tune on, and whether a blend may learn from them. On its training rows a model looks too sure."""
    seen = are_seen(rows.premises, model.trained_on)
    if len(np.unique(rows.documents[~seen])) >= FOLDS:
        return rows.unseen(model.trained_on), True
    log.warning("These rows trained the model, so it does better on them than it will on others. No blend is fitted.")
    return rows, False


def _changes(start: Task, tuned: Task, premises: list[Premise], sample: Scored, scorer: Scorer) -> dict[str, Any]:
    """Without known labels, all that can be said is what changed."""
    scored, names = Premises(premises[: len(sample.logits)]), np.array(start.names)
    ruling = apply_rules(start, scorer.for_task(start), scored, unscored(*sample.logits.shape), Meter())
    before, after = (
        decide(task, blended_logits(task, sample), ruling, np.zeros(len(scored), bool)).chosen
        for task in (start, tuned)
    )
    changed = np.flatnonzero((before != after).any(1))
    examples = [
        {
            "text": premises[row].text[:EXCERPT],
            "before": names[before[row]].tolist(),
            "after": names[after[row]].tolist(),
        }
        for row in changed[:EXAMPLES]
    ]
    return {"sample_rows": len(scored), "changed": len(changed), "examples": examples}


def _pinned(task: Task, settings: Settings, manifest: Manifest) -> Task:
    """To the model that it was tuned with."""
    model = settings.model or DEFAULT_MODEL
    return replace(task, model=_absolute(model), revision=None if Path(model).is_dir() else manifest.revision)


def _absolute(model: str) -> str:
    return str(Path(model).resolve()) if Path(model).is_dir() else model
