"""Our graph against transformers, for every family that we build."""

import numpy as np
import pytest
import tiny
import torch
import transformers
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

from engine import Classifier, Task
from engine.model.resolving import converted
from engine.runtime.batching import batches
from engine.text.arranger import Arranger, Premises
from engine.text.premises import Premise
from engine.text.tokens import Tokenizer
from export.graph.architectures import Relative
from export.graph.relative import table_rows
from export.session import Session

LABELS = ["money", "sport", "health and medicine", "war"]
TEXTS = ["ok", *tiny.TEXTS[:5], " ".join(tiny.TEXTS[:30])]
SHARING = [family for family in tiny.FAMILIES if family != "deberta-conv"]


def padded_batches(folder, layout):
    arranger = Arranger(folder.manifest, Tokenizer(folder), layout, truncate=True)
    wanted = np.random.default_rng(0).random((len(TEXTS), len(LABELS))) < 0.7
    sequences, _ = arranger.arrange(
        Premises([Premise(text) for text in TEXTS]), Task.from_labels(LABELS).hypotheses, wanted
    )
    return [sequences.batch(*item) for item in batches(sequences.lengths, 1000, 64, tiny.WINDOW)]


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_scores_equal_the_pipeline(checkpoint, family, multi_label):
    task = Task.from_labels(LABELS, multi_label=multi_label)
    ours = Classifier(task, model=checkpoint(family), long_text="truncate").classify(TEXTS)
    theirs = tiny.pipeline_scores(*tiny.load(checkpoint(family)), TEXTS, LABELS, multi_label)
    assert theirs.std(0).min() > 0.005
    np.testing.assert_allclose(tiny.scores(ours), theirs, atol=1e-5)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_padding_changes_nothing(checkpoint, family):
    folder, (model, tokenizer) = converted(str(checkpoint(family)), None), tiny.load(checkpoint(family))
    for batch in padded_batches(folder, "pair"):
        theirs = model(**{name: torch.tensor(batch.feed[name]).long() for name in tokenizer.model_input_names}).logits
        np.testing.assert_allclose(Session(folder, 1).run(batch.feed)[0], theirs.detach(), atol=2e-5)


@torch.no_grad()
def shared_logits(model, feed):
    """transformers' own encoder and head, given our mask and positions."""
    ids, positions, types, attends = (
        torch.tensor(feed[name]) for name in ("input_ids", "position_ids", "token_type_ids", "attends")
    )
    config, encoder = model.config, model.base_model
    if config.model_type == "deberta-v2":
        embedded, states = encoder.embeddings(ids, types, positions), []
        for row in range(len(ids)):
            distances = positions[row, :, None] - positions[row, None, :]
            if encoder.encoder.position_buckets > 0:
                distances = make_log_bucket_position(distances, config.position_buckets, tiny.WINDOW).long()
            states.append(
                encoder.encoder(embedded[[row]], attends[[row]], relative_pos=distances[None]).last_hidden_state
            )
        states = torch.cat(states)
    else:
        more = {"token_type_ids": types} if config.model_type == "bert" else {}
        offset = 2 * ("roberta" in config.model_type)
        mask = torch.where(attends, 0.0, -1e9)[:, None]
        states = encoder(ids, attention_mask=mask, position_ids=positions + offset, **more).last_hidden_state
    first = states[torch.arange(len(ids))[:, None], torch.tensor(feed["readout"])].flatten(0, 1)[:, None]
    if config.model_type == "distilbert":
        return model.classifier(model.pre_classifier(first[:, 0]).relu())
    pooler = {"bert": getattr(encoder, "pooler", None), "deberta-v2": getattr(model, "pooler", None)}.get(
        config.model_type
    )
    return model.classifier(pooler(first) if pooler else first)


@pytest.mark.parametrize("family", SHARING)
def test_shared_layout_equals_transformers_given_the_same_mask_and_positions(checkpoint, family):
    folder, (model, _) = converted(str(checkpoint(family)), None), tiny.load(checkpoint(family))
    for batch in padded_batches(folder, "shared"):
        np.testing.assert_allclose(Session(folder, 1).run(batch.feed)[0], shared_logits(model, batch.feed), atol=2e-5)


def test_embedding_readout_is_the_mean_state(tmp_path):
    path = tiny.make_checkpoint(tmp_path, "bert", transformers.AutoModel)
    folder, model = converted(str(path), None, embeds=True), transformers.AutoModel.from_pretrained(path)
    feed = padded_batches(folder, "pair")[-1].feed
    mask = torch.tensor(feed["attention_mask"]).long()
    states = model(torch.tensor(feed["input_ids"]), mask, torch.tensor(feed["token_type_ids"])).last_hidden_state
    theirs = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    np.testing.assert_allclose(Session(folder, 1).run(feed)[0], theirs.detach(), atol=2e-5)


@pytest.mark.parametrize(("buckets", "distance"), [(256, 512), (16, 128), (256, 1024), (128, 512)])
def test_every_distance_falls_in_the_bucket_that_transformers_gives_it(buckets, distance):
    distances = np.arange(-distance + 1, distance)
    theirs = (make_log_bucket_position(torch.tensor(distances), buckets, distance).long() + buckets).clamp(
        0, 2 * buckets - 1
    )
    np.testing.assert_array_equal(table_rows(distances, Relative(buckets, distance, True, True)), theirs)
