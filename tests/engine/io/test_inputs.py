"""Files as people really save them."""

import datetime
import gzip
import json
import os
import time
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv

from engine import UsageError
from engine.io.inputs import open_input
from engine.settings.groups import ReadOptions

CLEAN = {"id": ["007", "2", "3"], "text": ["Größe, ja; nein", "NA", 'two\nlines "quoted"']}
CSV = 'id,text\n007,"Größe, ja; nein"\n2,NA\n3,"two\nlines ""quoted"""\n'
JSONL = "".join(json.dumps({"id": id, "text": text}) + "\n" for id, text in zip(*CLEAN.values(), strict=True))


def read(path, expected=None, output=None, **options):
    with open_input(path, ReadOptions(**options), expected, output) as source:
        table = pa.Table.from_batches(source.batches(), source.schema)
        assert len(table) == source.rows
        return table


@pytest.fixture
def saved(tmp_path):
    def saved(name, content, expected=None, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / name, expected, **options).to_pydict()

    return saved


def delimited(delimiter):
    return CSV.replace(",", delimiter).replace(f"Größe{delimiter}", "Größe,")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("A.CSV", CSV.rstrip()),
        ("a.csv", delimited(";")),
        ("a.csv", delimited("\t")),
        ("a.tsv", delimited("\t")),
        ("a.csv", "\ufeff" + CSV.replace("\n", "\r\n").replace("two\r", "two")),
        ("a.csv", CSV.replace("\n", "\r").replace("two\r", "two\n")),
        ("a.csv", "Survey of 2024, second wave\n\n" + CSV),
        ("a.csv", "Survey;\n" + delimited(";") + ";\n;\n\n"),
        ("a.csv", "sep=;\n" + delimited(";")),
        ("a.csv", 'id,text,,\n007,"Größe, ja; nein",,\n\n2,NA,,\n3,"two\nlines ""quoted""",,\n'),
        ("a.csv.gz", gzip.compress(CSV.encode(), mtime=0)),
        ("a.jsonl", JSONL),
        ("a.ndjson", "\ufeff" + JSONL.replace("\n", "\r\n\r\n")),
        ("a.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)),
    ],
)
def test_the_same_rows_however_they_were_saved(saved, name, content):
    assert saved(name, content) == CLEAN


def test_a_header_in_other_letters_is_found(saved):
    assert saved("a.csv", "Title\n" + CSV.replace("id,text", "id, Text ")) == {
        "id": CLEAN["id"],
        " Text ": CLEAN["text"],
    }


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_named_never_guessed(saved, encoding):
    with pytest.raises(UsageError, match="--encoding"):
        saved("a.csv", CSV.encode(encoding))
    assert saved("a.csv", CSV.encode(encoding), encoding=encoding) == CLEAN


def test_one_column_keeps_each_text_whole(saved):
    texts = ["one, two, three", "a; b", 'a 5" nail', "", "tab\there"]
    assert saved("a.csv", "\n".join(["text", *texts])) == {"text": texts}
    assert saved("a.csv", "\n".join(["comment", *texts])) == {"comment": texts}
    assert saved("a.txt", "\r\n".join([*texts, "un\u2028broken\x0c", ""])) == {"text": [*texts, "un\u2028broken\x0c"]}


@pytest.mark.parametrize("ending", ["\n", "\r\r\n"])
def test_a_cell_that_says_text_is_not_a_header(saved, ending):
    table = saved("a.csv", ending.join([",body,kind", "0,hello,text", "1,bye,image", ""]))
    assert table == {"column_1": ["0", "1"], "body": ["hello", "bye"], "kind": ["text", "image"]}


def test_a_file_that_quotes_nothing(saved):
    content = 'id\ttext\n1\t"Hello," she said\n'
    with pytest.raises(UsageError, match=r"line 2.*--no-quotes"):
        saved("a.tsv", content)
    assert saved("a.tsv", content, quotes=False)["text"] == ['"Hello," she said']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CSV + '4,"open\n5,next\n', "line 6: a quote"),
        ("a.csv", CSV + '4,"open\n5,"next"\n', "line 6: a quote"),
        ("a.csv", "Title\n" + CSV + "4,one,two\n", "line 7: 3 cells"),
        ("a.csv", CSV + "4\n", "line 6: 1 cells"),
        ("a.csv", 'text\nfine\n"open\nnext\n', "line 3: a quote"),
        ("a.csv", "The first text has no header above it.\nThe second.\n", "line 1.*header"),
        ("a.csv", "Title\ntext\nfirst\n", "line 1.*header"),
        ("a.csv", "text,text\na,b\n", "2 columns called 'text'"),
        ("a.csv", "", "is empty"),
        ("a.txt", "id\ttext\n1\tok\n", "--format tsv"),
        ("a.csv.gz", gzip.compress(CSV.encode() * 99, mtime=0)[:-20], "Cannot read"),
        ("a.jsonl", JSONL + '{"text": "cut', "line 4"),
        ("a.jsonl", JSONL + '{"text": 4}', "line 4.*one type"),
        ("a.json", '["a"]', "line 1.*one object a line"),
        ("a.parquet", CSV, "Cannot read .* as parquet"),
        ("a.xlsx", CSV, "not a readable workbook"),
        ("a.dat", CSV, "--format"),
    ],
)
def test_broken_files_are_named(saved, name, content, message):
    with pytest.raises(UsageError, match=message):
        saved(name, content)


cells = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_csv_reads_back_as_written(tmp_path_factory, rows, delimiter):
    path, table = tmp_path_factory.getbasetemp() / "any.csv", pa.table(list(zip(*rows, strict=True)), ["id", "text"])
    csv.write_csv(table, path, csv.WriteOptions(delimiter=delimiter))
    assert read(path) == table


def test_json_fields_that_appear_late_are_kept(saved):
    last = {"text": "b", "late": {"x": [1.5]}, "empty": "2024-01-02", "number": 0.5}
    table = saved("a.jsonl", '{"text": "a", "empty": null, "number": 1}\n' * 50_000 + json.dumps(last))
    assert {name: values[-1] for name, values in table.items()} == last
    assert table["late"][0] is None


@pytest.mark.parametrize("open_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_files_and_streams(tmp_path, open_writer):
    with open_writer(tmp_path / "a.arrow", pa.table(CLEAN).schema) as writer:
        writer.write_table(pa.table(CLEAN), max_chunksize=2)
    assert read(tmp_path / "a.arrow").to_pydict() == CLEAN


def test_a_workbook(tmp_path):
    book, day = openpyxl.Workbook(), datetime.date(2024, 1, 2)
    book.active.append(["Notes on this file"])
    for name in ("data", "more"):
        sheet = book.create_sheet(name)
        for row in (["Survey"], [], ["id", "Text", "n", "day"], ["007", "NA", 1, day], [8, 2024, 2, None]):
            sheet.append(row)
        book.save(tmp_path / f"{name}.xlsx")
    expected = {"id": ["007", "8"], "Text": ["NA", "2024"], "n": [1, 2], "day": [day, None]}
    assert (
        read(tmp_path / "data.xlsx").to_pydict() == read(tmp_path / "more.xlsx", sheet="more").to_pydict() == expected
    )
    with pytest.raises(UsageError, match="--sheet: Sheet, data, more"):
        read(tmp_path / "more.xlsx")


@pytest.fixture
def dataset(tmp_path):
    for folder, name, columns in [
        ("zip=007", "part-2", {"text": ["a"]}),
        ("zip=007", "part-10", {"text": pa.array(["b"], pa.large_string())}),
        ("zip=a%2Fb", "part-0", {"text": ["c"], "late": [Decimal("1.50")]}),
        ("zip=__HIVE_DEFAULT_PARTITION__", "part-0", {"text": ["d"]}),
        ("_temporary", "part-0", {"text": ["unfinished"]}),
    ]:
        (tmp_path / "set" / folder).mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), tmp_path / "set" / folder / f"{name}.parquet")
    (tmp_path / "set" / "_SUCCESS").touch()
    (tmp_path / "set" / "README.txt").write_text("About this data.")
    pq.write_table(pa.table({"text": ["ours"]}, metadata={"nli-engine": "{}"}), tmp_path / "set" / "yesterday.parquet")
    return tmp_path / "set"


DATASET = {
    "text": ["a", "b", "d", "c"],
    "late": [None, None, None, Decimal("1.50")],
    "zip": ["007", "007", None, "a/b"],
}


@pytest.mark.parametrize("pattern", ["", "*", "*/*.parquet", "**/*.parquet", "zip=*"])
def test_folders_and_globs(dataset, pattern):
    assert read(dataset / pattern).to_pydict() == DATASET


def test_a_folder_of_csv_files_leaves_out_our_outputs(tmp_path):
    for name in ("a.csv", "b.csv", "a.classified.csv", "out.csv"):
        (tmp_path / name).write_text(f"text\n{name}\n")
    assert read(tmp_path, output=tmp_path / "out.csv")["text"].to_pylist() == ["a.csv", "b.csv"]


def test_a_name_that_looks_like_a_glob(saved, tmp_path):
    assert saved("wave [1].csv", CSV) == CLEAN
    with pytest.raises(UsageError, match="does not exist"):
        read(tmp_path / "*.parquet")


def test_one_huge_row_group_is_read_in_bounded_memory(tmp_path):
    texts = pa.array([f"{row} " * 150 for row in range(100_000)])
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", row_group_size=len(texts), compression="none")
    before = pa.total_allocated_bytes()
    with open_input(tmp_path / "a.parquet", ReadOptions()) as source:
        assert max(pa.total_allocated_bytes() - before for _ in source.batches()) < texts.nbytes / 4


def test_an_object_store(dataset, bucket):
    store, query = bucket
    pa.fs.copy_files(str(dataset), "bucket/set", destination_filesystem=store)
    with store.open_output_stream("bucket/a.csv.gz") as file:
        file.write(CSV.encode())
    assert (
        read(f"s3://bucket/set{query}").to_pydict()
        == read(f"s3://bucket/set/*/*.parquet{query}").to_pydict()
        == DATASET
    )
    assert read(f"s3://bucket/a.csv.gz{query}").to_pydict() == CLEAN
    with pytest.raises(UsageError, match="does not exist") as refusal:
        read(f"s3://a:secret@bucket/missing.parquet{query}")
    assert "secret" not in str(refusal.value)


def write_rows(path, word, rows=10_000):
    table = pa.table({"text": [f"{word} {row}" for row in range(rows)]})
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=1000)
    else:
        path.write_text("".join(f"{text}\n" for text in ["text", *table["text"].to_pylist()]))


@pytest.mark.parametrize("suffix", [".csv", ".txt", ".parquet"])
@pytest.mark.parametrize("change", ["truncated", "rewritten", "appended", "replaced", "removed"])
@pytest.mark.parametrize("moment", [0, 1])
def test_an_input_that_changes_is_named(tmp_path, suffix, change, moment):
    (folder := tmp_path / "in").mkdir()
    for name in "ab":
        write_rows(folder / f"{name}{suffix}", "old")
    path, other = folder / f"{'ba'[moment]}{suffix}", tmp_path / f"other{suffix}"
    write_rows(other, "new")
    time.sleep(0.02)  # file times move in ticks
    with open_input(folder, ReadOptions()) as source:
        batches = source.batches()
        next(batches)
        {
            "truncated": lambda: os.truncate(path, path.stat().st_size // 2),
            "rewritten": lambda: path.write_bytes(other.read_bytes()),
            "appended": lambda: path.write_bytes(path.read_bytes() + b"more\n"),
            "replaced": lambda: other.replace(path),
            "removed": path.unlink,
        }[change]()
        with pytest.raises(UsageError, match=f"{path.name} changed while"):
            list(batches)


def test_a_column_spelt_or_stored_in_other_ways_is_one_column(tmp_path):
    kinds = [pa.string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string()), pa.large_string()]
    for number, (name, kind) in enumerate(zip(["text", "Text", " TEXT", "text"], kinds, strict=True)):
        pq.write_table(pa.table({name: pa.array([f"row {number}"]).cast(kind)}), tmp_path / f"{number}.parquet")
    assert read(tmp_path).to_pydict() == {"text": [f"row {number}" for number in range(4)]}
    pq.write_table(pa.table({"body": ["lost"]}), tmp_path / "5.parquet")
    with pytest.raises(UsageError, match=r"5\.parquet has no column 'text'"):
        read(tmp_path)


def test_json_lines_may_spell_the_text_in_two_ways(saved):
    assert saved("a.jsonl", '{"text": "a"}\n{"Text": "b"}\n') == {"text": ["a", "b"]}
    assert saved("a.jsonl", '{"text": "a", "Text": "b"}\n') == {"text": ["a"], "Text": ["b"]}


def test_half_an_emoji_reads_as_the_replacement_character(saved):
    lines = [r'"a \ud83d"', r'"\ude00 b"', r'"\ud83d\ude00"', r'"\\ud83d"']
    found = saved("a.jsonl", "".join(f'{{"text": {line}}}\n' for line in lines))["text"]
    assert found == ["a \ufffd", "\ufffd b", "😀", r"\ud83d"]


def test_limits_are_stated(saved, monkeypatch):
    with pytest.raises(UsageError, match="over 2,000 different fields"):
        saved("a.jsonl", "".join(f'{{"text": "a", "key {row}": 1}}\n' for row in range(3000)))
    monkeypatch.setattr("engine.io.readers.delimited.SURVEYED_CHARACTERS", 1000)
    with pytest.raises(UsageError, match="line 2: a cell is over the limit of 200,000,000"):
        saved("a.csv", "id,text\n1," + "a" * 200_000_001)
