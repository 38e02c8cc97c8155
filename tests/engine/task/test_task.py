import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import Label, Task, UsageError
from engine.settings.groups import TaskOptions
from engine.task.finding import find_task
from engine.task.writing import write_task


@pytest.fixture
def load(tmp_path):
    def load(text, name="task.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return Task.load(tmp_path / name)

    return load


def test_names_are_kept_as_typed(load):
    task = load(
        "labels: [yes, no, 007, 1.50, null, a.b, 'a, b', '{x}']\ntemplate: [About {}., On {}.]".replace(
            "About {}.", "'About {}.'"
        ).replace("On {}.", "'On {}.'")
    )
    assert task.names == ["yes", "no", "007", "1.50", "null", "a.b", "a, b", "{x}"]
    assert task.labels[-1] == Label("{x}", "About {x}.", alternatives=("On {x}.",))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_full_task_file(load, encoding):
    lines = [
        "multi_label: true",
        "none_label: no",
        "labels:",
        "  007: Ein Spion.",
        "  b:",
        "    hypothesis: Größe",
        "    threshold: 0.4",
        "  c:",
    ]
    labels = Label("007", "Ein Spion."), Label("b", "Größe", 0.4), Label("c", "This text is about c.")
    assert load("\r\n".join(lines), encoding=encoding) == Task(labels, multi_label=True, none_label="no")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("labels: [a, b, a]", "'a' appears twice"),
        ("labels:\n  a: One.\n  a: Two.", 'duplicate key "a"'),
        ("labels: []", "no labels"),
        ("", "no labels"),
        ("lables: [a, b]", "did you mean 'labels'"),
        ("labels:\n  a: {treshold: 0.3}", "a: unknown key 'treshold'; did you mean 'threshold'"),
        ("labels: [a, b]\ntemplate: 'About {{}}.'", r"About \{\{\}\}\."),
        ("labels: [a, b]\ntemplate: About {} and {}.", "needs one"),
        ("labels:\n  a: {threshold: 0.3}\n  b: Two.", "threshold belongs to multi-label"),
        ("labels:\n  a: {threshold: 30}", "between 0 and 1"),
        ("labels: [a, b]\nnone_threshold: 0.3", "belongs to a single-label task with a none_label"),
        ("labels: [a, b]\nnone_label: b", "'b' appears twice"),
        ("labels: [a, b]\nnone_label: a\nmulti_label: true", "'a' appears twice"),
        ("labels:\n  a: Topic: sport", "line 2"),
        ("labels:\n  - a: One.", "without the dash"),
        ("labels: [a, b]\nformat: 2", "format"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(UsageError, match=message):
        load(text)


def test_too_many_labels():
    with pytest.raises(UsageError, match="limit is 10,000"):
        Task.from_labels(map(str, range(10_001)))


def test_a_codebook_is_a_task_file(load):
    task = load(
        "\ufeffCodebook\r\n\r\nLabel;Hypothesis;Notes\r\n007;Spies, mostly.;x\r\nno ;Nothing.;\r\n;;\r\n", "codes.csv"
    )
    assert task == Task((Label("007", "Spies, mostly."), Label("no", "Nothing.")))
    with pytest.raises(UsageError, match="appears twice"):
        load("label,hypothesis\na,One.\na,Two.\n", "codes.csv")


def test_where_the_task_comes_from(tmp_path):
    for name in ("model", "data"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "task.yaml").write_text(f"labels: [{name}, other]")
    model, input = str(tmp_path / "model"), tmp_path / "data" / "in.parquet"
    assert find_task(TaskOptions(), model, input).names[0] == "model"
    assert find_task(TaskOptions(), None, input).names[0] == "data"
    assert find_task(TaskOptions(labels="a, b"), model, input).names == ["a", "b"]
    flagged = find_task(TaskOptions(multi_label=True, template="On {}."), None, input)
    assert (flagged.multi_label, flagged.hypotheses[0]) == (True, "On data.")
    with pytest.raises(UsageError, match="--task and --labels"):
        find_task(TaskOptions(task=input, labels="a"), None, None)


words = st.text(st.characters(exclude_categories=["Cs", "Cc", "Zl", "Zp"]), min_size=1).filter(str.strip)


@given(st.dictionaries(words, words, min_size=1, max_size=4))
def test_a_saved_task_loads_unchanged(tmp_path_factory, labels):
    folder, task = tmp_path_factory.mktemp("saved"), Task.from_labels(labels, premise='{before} "{text}"')
    write_task(task, folder)
    assert Task.load(folder / "task.yaml") == task


def test_a_codebook_in_another_encoding_gets_advice_that_works(tmp_path):
    (tmp_path / "codebook.csv").write_text("label,hypothesis\ncafé,It is a café.\n", encoding="cp1252")
    with pytest.raises(UsageError, match=r"is not utf-8 text\. Save the codebook as CSV UTF-8"):
        Task.load(tmp_path / "codebook.csv")


@pytest.mark.parametrize("null", ["null", "~", "NULL", ""])
def test_a_null_value_is_an_absent_one(load, null):
    text = "none_label: X\npremise: X\nlabels:\n  health: X\n  defense: {hypothesis: X, rules: X}".replace("X", null)
    assert load(text) == Task.from_labels(["health", "defense"]) == Task.from_labels({"health": None, "defense": None})
    assert load("none_label: 'NULL'\nlabels: {null: '~'}") == Task((Label("null", "~"),), none_label="NULL")


def test_two_labels_with_one_hypothesis_are_refused_unless_something_else_differs(load):
    with pytest.raises(UsageError, match="'a' and 'b' have one hypothesis"):
        load("labels: {a: The same., b: The  same.}")
    assert load("multi_label: true\nlabels:\n  a: The same.\n  b: {hypothesis: The same., threshold: 0.9}").names == [
        "a",
        "b",
    ]
