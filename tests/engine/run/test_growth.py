"""Inputs that are small on disk, or odd in shape, cost no more than the job needs."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from engine import Classifier, Task, UsageError

ZOO = Task.from_labels("zoo,bank")


@pytest.fixture(scope="module")
def classifier(model):
    return Classifier(ZOO, model=model)


@pytest.mark.parametrize("rows_a_chunk", [7, 64, 4096])
def test_texts_repeated_far_apart_are_scored_once(classifier, tmp_path, monkeypatch, rows_a_chunk):
    monkeypatch.setattr("engine.run.chunks.MAX_ROWS", rows_a_chunk)
    (tmp_path / "in.txt").write_text("\n".join(tiny.corpus(100) * 3))
    summary = classifier.classify_file(tmp_path / "in.txt")
    assert (summary["pairs_scored"], summary["pairs_cached"]) == (200, 0)
    scores = tiny.scores(pq.read_table(tmp_path / "in.classified.parquet"))
    np.testing.assert_array_equal(scores, np.tile(scores[:100], (3, 1)))


@pytest.mark.parametrize("kind", ["dictionary", "view", "in a struct", "in a list"])
def test_a_large_dictionary_or_view_is_written_about_once(classifier, tmp_path, kind):
    rows = 200_000
    names = pa.array([f"author number {row // 2 * 7919 % 1_000_003}" for row in range(rows)])
    side = names.cast(pa.string_view()) if kind == "view" else names.dictionary_encode()
    side = {
        "in a struct": lambda: pa.StructArray.from_arrays([side], ["name"]),
        "in a list": lambda: pa.ListArray.from_arrays(range(rows + 1), side),
    }.get(kind, lambda: side)()
    pq.write_table(pa.table({"text": ["ok"] * rows, "side": side}), tmp_path / "in.parquet")
    classifier.classify_file(tmp_path / "in.parquet", tmp_path / "out.parquet")
    assert (tmp_path / "out.parquet").stat().st_size < 1.5 * (tmp_path / "in.parquet").stat().st_size
    assert pq.read_table(tmp_path / "out.parquet")["side"].to_pylist() == side.to_pylist()


@pytest.mark.parametrize("keeps_type", [False, True])
@pytest.mark.parametrize("column", ["text", "document"])
def test_one_long_document_in_every_row(model, tmp_path, peak_megabytes, column, keeps_type):
    long = pa.DictionaryArray.from_arrays(np.minimum(np.arange(4096), 1), ["short", "rain " * 40_000])
    pq.write_table(pa.table({"text": ["ok"] * 4096, column: long}), tmp_path / "in.parquet", store_schema=keeps_type)
    assert peak_megabytes("classify", "in.parquet", "--labels", "a,b", "--model", model) < 600  # its rows hold 820 MB


def nested(depth):
    return {"in": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    "values",
    [
        [{f"key {row}": row} for row in range(5000)],
        [nested(55), None],
        [False, 1.5, "a", [1]],
        [{}, {}],
        [2**70, 1],
        [2**60 + 1, 0.5],
    ],
    ids=["sparse", "deep", "mixed", "empty", "huge", "too exact"],
)
def test_a_field_with_no_arrow_type_is_carried_as_json(classifier, tmp_path, values):
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": "ok", "side": value}) + "\n" for value in values))
    for name in ("out.parquet", "out.jsonl"):
        classifier.classify_file(tmp_path / "in.jsonl", tmp_path / name)
    stored = [cell and json.loads(cell) for cell in pq.read_table(tmp_path / "out.parquet")["side"].to_pylist()]
    lines = [json.loads(line)["side"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert repr(stored) == repr(lines) == repr(values)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner, max_size=2),
    max_leaves=4,
)


@given(st.lists(json_values, min_size=1, max_size=4))
def test_no_side_field_stops_a_run_or_changes(classifier, tmp_path_factory, values):
    def present(value):
        if isinstance(value, dict):
            return {key: present(item) for key, item in value.items() if item is not None}
        return list(map(present, value)) if isinstance(value, list) else (value, isinstance(value, bool))

    folder = tmp_path_factory.mktemp("json")
    (folder / "in.jsonl").write_text("".join(json.dumps({"text": "ok", "side": value}) + "\n" for value in values))
    classifier.classify_file(folder / "in.jsonl", folder / "out.parquet")
    classifier.classify_file(folder / "in.jsonl", folder / "out.jsonl")
    assert len(pq.read_table(folder / "out.parquet")) == len(values)
    lines = (folder / "out.jsonl").read_bytes().splitlines()
    assert [present(json.loads(line)["side"]) for line in lines] == list(map(present, values))


def test_a_column_too_deep_for_parquet_is_refused_before_any_scoring(classifier, tmp_path):
    table = pa.table({"text": ["ok"], "side": [nested(55)]})
    with pa.ipc.new_file(tmp_path / "in.arrow", table.schema) as writer:
        writer.write_table(table)
    with pytest.raises(UsageError, match="nested over 40 levels"):
        classifier.classify_file(tmp_path / "in.arrow")


def test_evaluating_a_column_takes_memory_for_rows_and_not_for_rows_times_labels(tmp_path, peak_megabytes):
    random, names = np.random.default_rng(0), np.array([f"label {number}" for number in range(1000)])
    columns = {name: names[random.integers(1000, size=200_000)] for name in ("label", "prediction")}
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    assert peak_megabytes("evaluate", "in.parquet", "--prediction-column", "prediction") < 900  # floats would be 1,600
