"""Files as other programs export them."""

import csv
import json

import datasets
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
import xlsxwriter
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from engine import Classifier, Task, UsageError, evaluate
from engine.io.inputs import open_input
from engine.settings.groups import ReadOptions

TEXTS = ["The zoo has a new lion.", "Rates rose at the bank.", "A war of words.", "Feed the animals."]


def read(path, expected=None, **options):
    with open_input(path, ReadOptions(**options), expected) as source:
        table = pa.Table.from_batches(source.batches(), source.schema)
        assert len(table) == source.rows
        return table


def rows_of(run):
    assert run.status == 0, run.err
    return [json.loads(line) for line in run.out.splitlines()]


def save_csv(path, rows, **options):
    with path.open("w", newline="") as file:
        csv.writer(file, **options).writerows(rows)


def save_xlsx(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


@pytest.mark.parametrize(("name", "save"), [("a.csv", save_csv), ("a.xlsx", save_xlsx)])
@pytest.mark.parametrize("numbered", [True, False])
def test_a_table_without_a_header_loses_no_text(classify, tmp_path, name, save, numbered):
    save(tmp_path / name, [[index % 2] * numbered + [text] for index, text in enumerate(TEXTS)])
    refused = classify(name, "-o", "-")
    assert refused.status == 2 and "--no-header" in refused.err
    assert [row[f"column_{1 + numbered}"] for row in rows_of(classify(name, "--no-header", "-o", "-"))] == TEXTS


def test_a_header_above_numbers_is_taken_as_one(classify, tmp_path):
    save_csv(tmp_path / "a.csv", [["Timestamp", "What should we do?"], *(["2025-03-01", text] for text in TEXTS)])
    assert len(rows_of(classify("a.csv", "-o", "-"))) == 4


@pytest.mark.parametrize(("name", "save"), [("a.csv", save_csv), ("a.xlsx", save_xlsx)])
@pytest.mark.parametrize("column", ["Q1", "What comes first?"])
def test_a_surveys_further_headers_get_no_label(classify, tmp_path, name, save, column):
    ids = [[json.dumps({"ImportId": key}) for key in ("_recordId", "QID1_TEXT")]] * (save is save_csv)
    save(
        tmp_path / name,
        [["ResponseId", "Q1"], ["Response ID", "What comes first?"], *ids, *(["R_a", t] for t in TEXTS)],
    )
    run = classify(name, "--text-column", column, "-o", "-")
    assert [row["Q1"] for row in rows_of(run)] == TEXTS and "left out" in run.err


def test_a_bare_na_is_missing_and_comes_out_as_typed(classify, cli, model, tmp_path):
    (tmp_path / "r.csv").write_text(
        '"","text","label"\n"1","a lion","zoo"\n"2",NA,NA\n"3","a loan",NA\n"4","a","bank"\n'
    )
    row = rows_of(classify("r.csv", "-o", "-"))[1]
    assert (row["text"], row["prediction_status"]) == ("NA", "empty")
    assert evaluate(tmp_path / "r.csv", ["zoo", "bank"], model=model)["rows"] == 2
    assert evaluate(tmp_path / "r.csv", ["zoo", "bank", "NA"], model=model)["rows"] == 3
    assert list(evaluate(tmp_path / "r.csv", prediction_column="label")["labels"]) == ["bank", "zoo"]
    (tmp_path / "quoted.csv").write_text('"id","text"\nNA,"NA"\n')
    assert rows_of(classify("quoted.csv", "-o", "-"))[0]["prediction_status"] == "ok"


def test_a_folder_of_documents(classify, tmp_path):
    (tmp_path / "d/2021").mkdir(parents=True)
    (tmp_path / "d/a.txt").write_text("one\ntwo\n")
    (tmp_path / "d/2021/b.txt").write_text("three")
    (tmp_path / "d/c.pdf").write_bytes(b"%PDF\xff")
    run = classify("d", "--format", "documents", "-o", "-")
    assert [(row["file"], row["text"]) for row in rows_of(run)] == [("2021/b.txt", "three"), ("a.txt", "one\ntwo\n")]
    assert "c.pdf" in run.err
    run = classify("d", "-o", "-")
    assert [row["file"] for row in rows_of(run)] == ["2021/b.txt", "a.txt", "a.txt"] and "--format documents" in run.err


VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), st.lists, max_leaves=4)


@given(
    st.lists(st.fixed_dictionaries({"text": st.text(), "more": VALUES})), st.sampled_from([None, 2]), st.integers(6, 40)
)
def test_an_array_is_read_as_its_lines_are_wherever_it_is_cut(tmp_path_factory, rows, indent, piece):
    folder = tmp_path_factory.mktemp("array")
    (folder / "a.json").write_text(json.dumps(rows, indent=indent))
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("engine.io.readers.json_objects.PIECE_CHARACTERS", piece)
        assert read(folder / "a.json") == read(folder / "a.jsonl")


@pytest.mark.parametrize(
    "broken",
    ['[{"text":"a"},\n{"text":"b"}', '[{"text":"a"},\n3]', '[{"text":"a"}\n{"text":"b"}]', '[{"text":"a"}\n][{}]'],
)
def test_a_broken_array_is_refused_with_its_line(tmp_path, broken):
    (tmp_path / "a.json").write_text(broken)
    with pytest.raises(UsageError, match="line 2"):
        read(tmp_path / "a.json")


def test_a_nested_field_can_be_named(classify, tmp_path):
    (tmp_path / "a.json").write_text(
        json.dumps([{"id": "x", "post": {"body": text}} for text in TEXTS] + [{"id": "y"}])
    )
    (tmp_path / "flat.txt").write_text("\n".join([*TEXTS, " "]))
    nested = rows_of(classify("a.json", "--text-column", "post.body", "--keep", "id", "-o", "-"))
    assert [row["scores"] for row in nested] == [row["scores"] for row in rows_of(classify("flat.txt", "-o", "-"))]


def test_a_long_window_gets_the_command_to_pipe_from(tmp_path):
    with zstandard.open(
        tmp_path / "a.jsonl.zst",
        "wb",
        zstandard.ZstdCompressor(compression_params=zstandard.ZstdCompressionParameters(window_log=28)),
    ) as file:
        file.write(b'{"text": "a"}\n')
    with pytest.raises(UsageError, match="zstd -dc --long=31"):
        read(tmp_path / "a.jsonl.zst")


def test_a_hugging_face_data_set_has_its_label_names(model, tmp_path):
    features = datasets.Features(
        {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["zoo", "bank"])}
    )
    data = datasets.Dataset.from_dict({"text": TEXTS, "label": [0, 1, -1, 0]}, features)
    data.save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"text": "from a cache file"})
    data.to_parquet(tmp_path / "a.parquet")
    for given_rows in (tmp_path / "saved", tmp_path / "a.parquet", data):
        for task in (None, ["bank", "zoo"]):
            result = evaluate(given_rows, task, **{"model": model} if task else {"prediction_column": "label"})
            assert {name: row["support"] for name, row in result["labels"].items()} == {"zoo": 2, "bank": 1}
    assert evaluate(data, {"0": "A zoo.", "1": "A bank."}, model=model)["labels"]["0"]["support"] == 2
    datasets.DatasetDict(train=data, test=data).save_to_disk(tmp_path / "both")
    with pytest.raises(UsageError, match="splits test, train"):
        read(tmp_path / "both")


@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_stata_and_spss_files_have_their_value_labels(model, tmp_path, kind):
    frame = pd.DataFrame({"q1": [*TEXTS[:3], "Größe"], "label": [7, 9, None, 7], "age": [30, 99, 41, 52]})
    names = {"label": {7: "zoo", 9: "bank"}, "age": {99: "refused"}}
    getattr(pyreadstat, f"write_{kind}")(frame, path := tmp_path / f"a.{kind}", variable_value_labels=names)
    assert read(path).to_pydict() == frame.to_dict("list") | {"label": ["zoo", "bank", None, "zoo"]}
    assert evaluate(path, ["zoo", "bank"], model=model)["labels"]["zoo"]["support"] == 2
    assert evaluate(path, {"7": "A zoo.", "9": "A bank."}, model=model)["labels"]["7"]["support"] == 2
    Classifier(["a", "b"], model=model).classify_file(path, tmp_path / "out.dta")
    back, meta = pyreadstat.read_dta(tmp_path / "out.dta")
    assert back["label"].fillna(0).tolist() == [7, 9, 0, 7] and meta.variable_value_labels == names
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UsageError, match="Cannot read"):
        read(path)


def test_a_stray_cell_on_another_sheet_stops_nothing(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["text", *TEXTS])
        notes = book.add_worksheet("notes")
        notes.write("A1", "note")
        notes.write("XFD1048576", "x")
    assert read(tmp_path / "a.xlsx")["text"].to_pylist() == TEXTS
    with pytest.raises(UsageError, match="stray"):
        read(tmp_path / "a.xlsx", sheet="notes")


def test_a_codebook_with_decimal_commas_and_alternatives(tmp_path):
    (tmp_path / "a.csv").write_text("label;hypothesis;threshold;alternatives\nzoo;A zoo.;0,4;Lions, bears. | Cages.\n")
    (label,) = Task.load(tmp_path / "a.csv").labels
    assert (label.threshold, label.alternatives) == (0.4, ("Lions, bears.", "Cages."))
