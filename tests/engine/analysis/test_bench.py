import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny

from engine import UsageError, compare


def test_every_setting_is_measured_and_two_machines_are_compared(cli, model, tmp_path, monkeypatch):
    monkeypatch.setattr("training.find_spec", lambda name: None)  # torch takes long to start
    pq.write_table(pa.table({"text": [*tiny.corpus(40), *[""] * 10]}), tmp_path / "in.parquet")
    run = cli("bench", "in.parquet", "--labels", "zoo,bank,war", "--model", model, "--json", "a.json")
    saved = json.loads((tmp_path / "a.json").read_text())
    runs = {(run["precision"], run["layout"]): run for run in saved["runs"]}
    assert (run.status, "cpu onnx int8 shared" in run.out) == (0, True)
    assert set(runs) == {(precision, layout) for precision in ("fp32", "int8") for layout in ("pair", "shared")}
    assert runs["fp32", "pair"]["agreement"] == 1 > runs["fp32", "shared"]["agreement"]
    for one in runs.values():
        pairs = round(one["pairs_per_second"] / one["texts_per_second"], 6)
        scores_near_ties_again = (one["precision"], one["layout"]) == ("int8", "pair")
        assert 3 < pairs <= 6 if scores_near_ties_again else pairs == 3
        assert one["projected_seconds"] == pytest.approx(40 / one["texts_per_second"])
        assert 20 < one["peak_megabytes"] < 2000

    slower = [one | {"texts_per_second": one["texts_per_second"] / 4} for one in saved["runs"]]
    (tmp_path / "b.json").write_text(json.dumps(saved | {"runs": slower, "machine": "<b>old</b>"}))
    run = cli("bench", "--compare", "a.json", "b.json", "--report", "page.html")
    assert (run.status, "4.000" in run.out, "####" in run.out) == (0, True, True)
    assert "&lt;b&gt;old" in (tmp_path / "page.html").read_text()


def test_compare_refuses_other_files(tmp_path):
    (tmp_path / "a.json").write_text('{"rows": 3}')
    with pytest.raises(UsageError, match="engine bench --json"):
        compare(tmp_path / "a.json", tmp_path / "a.json")
