"""Properties of windows, layouts and batches, checked against plain loops."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from engine.runtime.batching import batches
from engine.text.layout import ON_CPU, Hypotheses, Sequences
from engine.text.premises import Part
from engine.text.tokens import Frame, Tokens
from engine.text.windows import fit_windows

CLS, SEP = 1, 2
FRAME = Frame(np.array([CLS]), np.array([SEP]), np.array([SEP]), hypothesis_type=1, pad=0)
token_lists = st.lists(st.lists(st.integers(5, 7), min_size=1, max_size=12), min_size=1, max_size=30)


@given(token_lists, token_lists, st.sampled_from(["pair", "shared"]), st.randoms())
def test_each_reading_sees_exactly_its_own_pair(texts, hypotheses, layout, random):
    pairs = [(t, h) for t in range(len(texts)) for h in range(len(hypotheses)) if random.random() < 0.6] or [(0, 0)]
    random.shuffle(pairs)
    prepared = Hypotheses([np.array(ids) for ids in hypotheses], FRAME, layout)
    sequences, seen = Sequences([np.array(ids) for ids in texts], prepared, *np.array(pairs).T, ON_CPU), []
    for item in batches(sequences.lengths, 200, 8, 512):
        batch = sequences.batch(*item)
        feed = batch.feed
        for (row, query), reading in np.ndenumerate(batch.readings.reshape(feed["readout"].shape)):
            if reading >= 0:
                seen.append(reading)
                text, hypothesis = texts[pairs[reading][0]], hypotheses[pairs[reading][1]]
                visible = np.flatnonzero(feed["attends"][row, feed["readout"][row, query]])
                visible = visible[np.argsort(feed["position_ids"][row, visible])]
                assert feed["input_ids"][row, visible].tolist() == [CLS, *text, SEP, *hypothesis, SEP]
                assert feed["position_ids"][row, visible].tolist() == list(range(len(visible)))
                assert feed["token_type_ids"][row, visible].tolist() == [0] * (len(text) + 2) + [1] * (
                    len(hypothesis) + 1
                )
                if layout == "shared":
                    trunk = len(text) + 2 + len(prepared.prefix)
                    assert not feed["attends"][row, :trunk, trunk:].any()
    assert sorted(seen) == list(range(len(pairs)))


@given(st.lists(st.integers(1, 600), min_size=1, max_size=200), st.integers(1, 2000), st.sampled_from([1, 8]))
def test_batches_cover_every_sequence_within_the_budget(lengths, budget, step):
    lengths = np.array(lengths)
    plan = list(batches(lengths, budget, step, 510))
    assert sorted(np.concatenate([chosen for chosen, _ in plan])) == list(range(len(lengths)))
    for chosen, length in plan:
        assert length - step < lengths[chosen].min() <= lengths[chosen].max() <= length
        assert len(chosen) * length <= budget or len(chosen) == 1


def fit(tokens, room, truncate=False):
    fitted = fit_windows([tokens], np.array([0]), np.array([room]), truncate=truncate, exact_room=truncate)
    return [fitted.tokens[index].tolist() for index in fitted.window], fitted.truncated[0]


@given(st.integers(1, 5000), st.integers(8, 509))
def test_windows_overlap_and_cover_the_text_in_linear_work(length, room):
    found, truncated = fit(Tokens(np.arange(length)), room)
    assert not truncated
    assert max(map(len, found)) <= room
    assert sorted({token for window in found for token in window}) == list(range(length))
    assert all(later[0] < earlier[-1] for earlier, later in zip(found, found[1:], strict=False))  # noqa: RUF007
    assert sum(map(len, found)) <= 1.4 * length + 64
    assert (len(found) == 1) == (length <= room)


def test_context_is_cut_before_the_text_and_the_template_never():
    parts = np.repeat([Part.CONTEXT, Part.TEMPLATE, Part.TEXT, Part.TEMPLATE, Part.CONTEXT], [20, 1, 12, 1, 20])
    tokens = Tokens(np.arange(len(parts)), parts)
    assert fit(tokens, 18) == fit(tokens, 18, truncate=True) == ([list(range(18, 36))], False)
    assert fit(tokens, 10, truncate=True) == ([[20, *range(21, 29), 33]], True)
    assert [(window[0], window[-1]) for window in fit(tokens, 10)[0]] == [(20, 33), (20, 33)]
