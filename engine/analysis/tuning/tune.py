"""`engine tune`: better wordings and thresholds from a few known labels."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from engine.analysis.known.labelled import Labelled
from engine.analysis.known.loading import load_labelled
from engine.analysis.known.seen import pack_hashes, text_hash, unpack_hashes
from engine.analysis.metrics import Counts, aim, interval, overall, plain
from engine.analysis.tuning.search import Evidence, search
from engine.io import Count, check_targets, showing, write_json, write_text
from engine.model import ScoreCache, Scorer, unscored
from engine.predict import Job, Ruling, apply_rules, deciding
from engine.runtime import Meter
from engine.settings import DEFAULT_TEMPLATE, Metric, TuneOptions
from engine.task import GivenTask, Task, fill_template, required_task, rewritten, task_path
from engine.text import Premises
from export.errors import UsageError

log = logging.getLogger(__name__)

FOLDS = 5
PAIRS_AT_ONCE = 400
STOCK_TEMPLATES = (DEFAULT_TEMPLATE, "This example is {}.", "The topic of this text is {}.", "This text expresses {}.")


def tune(labelled: Any, output: str | Path, task: GivenTask = None, **options: Any) -> dict[str, Any]:
    """Writes the tuned task to `output`, and returns the cross-validated gain. `options` are `engine tune`'s."""
    chosen, output = TuneOptions.parse(options), Path(output).expanduser()
    settings = chosen.settings
    start, source = required_task(task, settings.model, labelled), task_path(task, settings.model, labelled)
    rows = load_labelled(labelled, start, chosen.known, settings)
    _check_output(output, chosen, [*rows.paths, source])
    if len(np.unique(rows.documents)) < FOLDS:
        raise UsageError(f"tune needs at least {FOLDS} labelled texts or documents, to cross-validate. Label more.")

    job, metric = Job(start, settings), aim(start, chosen.known.metric)
    manifest = job.manifest
    if unpack_hashes(manifest.trained_on) & set(map(text_hash, rows.premises)):
        log.warning("Some of these rows trained the model, so it does better on them than it will on others.")
    evidence, pairs = _evidence(start, rows, job.exact.scorer)
    result = {"rows": len(rows), "pairs_scored": pairs, **_cross_validate(start, rows, evidence, metric, settings.seed)}
    tuned = search(start, evidence, metric) if result["gain"] > 0 else start
    model = job.settings.model
    tuned = replace(
        tuned,
        model=str(Path(model).resolve()) if model and Path(model).is_dir() else model,
        revision=None if model and Path(model).is_dir() else manifest.revision,
        tuned_on=pack_hashes(rows.premises, start.tuned_on),
    )
    write_text(output, rewritten(source, tuned))
    result |= {"task": tuned.to_dict()}
    if chosen.json:
        write_json(chosen.json, result)
    if result["gain"] <= 0:
        log.info("Tuning did not help on rows that it had not seen, so the wordings and thresholds stay as they were.")
    log.info("Wrote %s", output)
    return result


def wordings_of(task: Task) -> list[list[str]]:
    """Each label's own first. A task with nothing else to try gets the stock templates."""
    own = [list(dict.fromkeys([label.hypothesis, *label.alternatives])) for label in task.labels]
    is_plain = task.hypotheses == Task.from_labels(task.names).hypotheses
    if max(map(len, own)) > 1 or (task.multi_label and not is_plain):
        return own
    stock = [[fill_template(template, name) for template in STOCK_TEMPLATES] for name in task.names]
    return [list(dict.fromkeys(first + more)) for first, more in zip(own, stock, strict=True)]


def _check_output(output: Path, settings: TuneOptions, inputs: list[Path | None]) -> None:
    check_targets([output, settings.json], inputs)
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise UsageError(f"The output {output} is a task file, and must end in .yaml.")
    if output.exists() and not settings.overwrite:
        raise UsageError(f"{output} exists. Add --overwrite to replace it, or name another output with -o.")


def _evidence(task: Task, rows: Labelled, scorer: Scorer) -> tuple[Evidence, int]:
    """With the number of pairs scored."""
    has_head = bool(scorer.manifest.head)
    wordings = [[hypothesis] for hypothesis in task.hypotheses] if has_head else wordings_of(task)
    hypotheses = task.hypotheses if has_head else tuple(dict.fromkeys(text for own in wordings for text in own))
    place = {text: index for index, text in enumerate(hypotheses)}
    columns = [[index] if has_head else [place[text] for text in own] for index, own in enumerate(wordings)]
    distinct = {premise: index for index, premise in enumerate(dict.fromkeys(rows.premises))}
    premises, meter, done, step = list(distinct), Meter(), Count(), max(PAIRS_AT_ONCE // len(hypotheses), 4)
    log.info(f"Scoring {len(premises):,} texts against {len(hypotheses):,} wordings.")
    pieces = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, showing(done, len(premises)):
        # With a cache, a wording that a rule names too is still scored once.
        scorer = replace(scorer, cache=scorer.cache or ScoreCache(Path(folder)))
        for start in range(0, len(premises), step):
            some = Premises(premises[start : start + step])
            ruling = apply_rules(task, scorer, some, unscored(len(some), len(task.labels)), meter)
            wanted = np.zeros((len(some), len(hypotheses)), bool)
            for label, own in enumerate(columns):
                wanted[:, own] |= ruling.open[:, [label]]
            logits = deciding(task, scorer.score(some, hypotheses, wanted, meter))
            pieces.append((logits, ruling.open, ruling.chosen, ruling.names))
            done.done += len(some)
    order = [distinct[premise] for premise in rows.premises]
    logits, *ruled = (np.concatenate(parts)[order] for parts in zip(*pieces, strict=True))
    return Evidence(wordings, [logits[:, own] for own in columns], Ruling(*ruled), rows.truth), meter.pairs


def _cross_validate(task: Task, rows: Labelled, evidence: Evidence, metric: Metric, seed: int) -> dict[str, Any]:
    """Each row is predicted by a search that never saw it."""
    fold, before = rows.parts([1 / FOLDS] * FOLDS, seed), evidence.predictions(task)
    after = before.copy()
    for held in (fold == index for index in np.unique(fold)):
        after[held] = evidence.take(held).predictions(search(task, evidence.take(~held), metric))
    old, new = (overall(Counts.of(rows.truth, chosen), task.multi_label) for chosen in (before, after))
    old_draws, new_draws = (
        overall(Counts.resampled(rows.truth, chosen, rows.documents, seed), task.multi_label)[metric]
        for chosen in (before, after)
    )
    return {
        "metric": metric,
        "gain": float(np.nan_to_num(new[metric] - old[metric])),
        "gain_interval": plain(interval(new_draws - old_draws)),
        "before": {name: plain(value) for name, value in old.items()},
        "cross_validated": {name: plain(value) for name, value in new.items()},
    }
