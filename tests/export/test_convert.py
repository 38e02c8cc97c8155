"""Checkpoints as they are found in the wild, and the folders made from them."""

import hashlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file

from engine import Classifier, Task, UsageError, export_model
from engine.model.resolving import converted, resolve
from engine.settings.groups import Settings
from export.checkpoint import Checkpoint
from export.folder import CONVERTER
from export.graph.relative import RelativeBias
from training import train

LABELS = ["money", "sport"]
TEXTS = ["ok", tiny.TEXTS[0], " ".join(tiny.TEXTS[:30])]


def ours(model, **settings):
    return tiny.scores(
        Classifier(Task.from_labels(LABELS), model=model, long_text="truncate", **settings).classify(TEXTS)
    )


def theirs(checkpoint):
    return tiny.pipeline_scores(*tiny.load(checkpoint), TEXTS, LABELS)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_in_several_files(model, tmp_path, dtype):
    network, tokenizer = tiny.load(model)
    network.to(dtype).save_pretrained(tmp_path, max_shard_size="20KB")
    tokenizer.save_pretrained(tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    np.testing.assert_allclose(ours(tmp_path), theirs(tmp_path), atol=1e-5)


def test_a_checkpoint_without_safetensors(model, tmp_path):
    old = tiny.edited(model, tmp_path / "old")
    torch.save(load_file(old / "model.safetensors"), old / "pytorch_model.bin")
    (old / "model.safetensors").unlink()
    np.testing.assert_allclose(ours(old), theirs(model), atol=1e-5)


def test_another_architecture_goes_through_torch(checkpoint):
    path = checkpoint("electra")
    np.testing.assert_allclose(ours(path), theirs(path), atol=1e-5)
    np.testing.assert_allclose(ours(path, precision="fp16"), theirs(path), atol=5e-3)
    with pytest.raises(UsageError, match="only in the pair layout"):
        ours(path, layout="shared")
    with pytest.raises(UsageError, match="cannot be converted to int8"):
        ours(path, precision="int8")


@pytest.mark.parametrize("family", ["bert", "distilbert"], ids=["with token_type_ids", "without"])
def test_a_folder_in_optimums_form_runs_as_it_is(checkpoint, tmp_path, family):
    folder, (network, tokenizer) = tiny.edited(checkpoint(family), tmp_path / "onnx"), tiny.load(checkpoint(family))
    example = dict(tokenizer(["ok", "a b"], ["c", "d"], padding="max_length", max_length=16, return_tensors="pt"))
    shapes = {name: {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC} for name in example}
    (folder / "model.safetensors").unlink()
    torch.onnx.export(network, (), folder / "model.onnx", kwargs=example, dynamic_shapes=shapes, verbose=False)
    before = sorted(folder.iterdir())
    np.testing.assert_allclose(ours(folder), theirs(checkpoint(family)), atol=1e-5)
    assert sorted(folder.iterdir()) == before
    (folder / "onnx").mkdir()
    for file in folder.glob("model.onnx*"):
        shutil.copyfile(file, folder / "onnx" / file.name)
    (folder / "model.onnx").rename(folder / "model_quantized.onnx")
    with pytest.raises(UsageError, match=r"several graphs: model_quantized.onnx, onnx/model.onnx"):
        ours(folder)
    for kept, removed in (("a", "model_quantized.onnx"), ("b", "onnx/model.onnx")):
        (shutil.copytree(folder, tmp_path / kept) / removed).unlink()
        export_model(tmp_path / kept, tmp_path / f"{kept}-exported")
        for name in (kept, f"{kept}-exported"):
            np.testing.assert_allclose(ours(tmp_path / name), theirs(checkpoint(family)), atol=1e-5)


@pytest.mark.parametrize("family", ["deberta-v3", "electra"])
@pytest.mark.parametrize("architectures", [["SomeModelForMaskedLM"], None])
def test_a_model_without_a_head_is_refused(tmp_path, family, architectures):
    bare = tiny.make_checkpoint(tmp_path / "bare", family, transformers.AutoModel)
    with pytest.raises(UsageError, match="no classification head"):
        ours(tiny.edited(bare, tmp_path / "edited", architectures=architectures))


def test_an_exported_folder_needs_no_checkpoint_cache_network_or_torch(model, tmp_path, cli):
    source = tiny.edited(model, tmp_path / "source")
    assert cli("export", source, "-o", "made", "--labels", ",".join(LABELS)).status == 0
    shutil.rmtree(source)
    (tmp_path / "made").rename(tmp_path / "moved")
    program = f"""
import json, sys, engine
table = engine.Classifier(model="moved", long_text="truncate").classify({TEXTS!r})
assert "torch" not in sys.modules and "huggingface_hub" not in sys.modules
print(json.dumps([list(row.values()) for row in table["scores"].to_pylist()]))"""
    environment = os.environ | {"NLI_ENGINE_CACHE": str(tmp_path / "unused")}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
    np.testing.assert_allclose(json.loads(printed), theirs(model), atol=1e-5)
    assert not (tmp_path / "unused").exists()


def test_export_replaces_only_its_own_files(model, tmp_path, cli):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("keep")
    assert "not a model folder" in cli("export", model, "-o", "mine", "--overwrite").err
    assert cli("export", model, "-o", "made").status == 0
    (tmp_path / "made" / "notes.txt").write_text("keep")
    assert "--overwrite" in cli("export", model, "-o", "made").err
    assert cli("export", model, "-o", "made", "--overwrite", "--precision", "fp16").status == 0
    assert (tmp_path / "made" / "notes.txt").read_text() == "keep"
    assert json.loads((tmp_path / "made" / "engine-model.json").read_text())["precision"] == "fp16"


def test_a_newer_or_incomplete_folder_is_refused(model, tmp_path):
    folder = export_model(model, tmp_path / "made").path
    with pytest.raises(UsageError, match="format 99"):
        ours(tiny.edited(folder, tmp_path / "newer", "engine-model.json", format=99))
    os.truncate(folder / "model.onnx.data", 100)
    with pytest.raises(UsageError, match="incomplete"):
        ours(folder)


def test_a_half_finished_download_is_named_and_caches_nothing(model, tmp_path):
    broken = tiny.edited(model, tmp_path / "broken")
    os.truncate(broken / "model.safetensors", 5000)
    with pytest.raises(UsageError, match="damaged"):
        ours(broken)
    shutil.copy(model / "model.safetensors", broken)
    np.testing.assert_allclose(ours(broken), theirs(model), atol=1e-5)


def test_a_half_finished_or_damaged_conversion_is_made_again(model, tmp_path):
    source = tiny.edited(model, tmp_path / "source")
    entry = converted(str(source), None).path
    os.truncate(entry / "model.onnx", 10)
    shutil.copytree(entry, entry.with_name(f"{entry.name}.partial"))
    np.testing.assert_allclose(ours(source), theirs(model), atol=1e-5)


def test_a_changed_checkpoint_is_converted_again(model, tmp_path):
    source = tiny.edited(model, tmp_path / "source")
    before, weights = ours(source), load_file(model / "model.safetensors")
    save_file(
        weights | {"classifier.weight": -weights["classifier.weight"]}, source / "model.safetensors", {"format": "pt"}
    )
    np.testing.assert_allclose(ours(source), before[:, ::-1], atol=1e-5)


def test_two_first_runs_at_once(model, tmp_path, spawn):
    (tmp_path / "in.txt").write_text("ok\n")
    environment = os.environ | {"NLI_ENGINE_CACHE": str(tmp_path / "cache")}
    runs = [
        spawn("classify", "in.txt", "-o", "-", "--labels", "a,b", "--model", model, env=environment) for _ in range(2)
    ]
    (first, first_log), (second, second_log) = (run.communicate() for run in runs)
    assert first == second
    assert '"prediction"' in first
    assert (first_log + second_log).count("Converting") == 1


def test_no_network_gives_one_clear_message(tmp_path, spawn):
    (tmp_path / "in.txt").write_text("ok\n")
    with socket.socket() as silent:  # ours, and not listening
        silent.bind(("127.0.0.1", 0))
        environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        run = spawn("classify", "in.txt", "--labels", "a,b", "--model", "owner/name", env=environment)
        _, message = run.communicate()
    assert run.returncode == 2
    assert "owner/name" in message
    assert "network" in message
    assert "Traceback" not in message
    assert [path.name for path in tmp_path.iterdir()] == ["in.txt"]


def test_a_mistyped_folder():
    with pytest.raises(UsageError, match="neither a folder nor"):
        ours("./models/mistyped")
    with pytest.raises(UsageError, match="no folder mistyped to take one from"):
        Classifier(model="mistyped")


def test_pinning_the_commit_that_was_fetched_converts_nothing_again(model, monkeypatch):
    monkeypatch.setattr(
        "engine.model.resolving.fetch", lambda name, revision: Checkpoint(model, name, revision or "first")
    )
    usual, pinned, other = (converted("owner/pinned", revision) for revision in (None, "first", "second"))
    assert usual.path == pinned.path != other.path
    assert other.manifest.revision == "second"


def test_nothing_of_an_overwritten_model_stays(model, checkpoint, tmp_path):
    train(tiny.topics(9), tmp_path / "made", model=model, epochs=1)
    export_model(model, tmp_path / "made", Task.from_labels(LABELS), overwrite=True)
    export_model(checkpoint("bert"), tmp_path / "made", overwrite=True)
    export_model(checkpoint("bert"), tmp_path / "fresh")
    made, fresh = ({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in ("made", "fresh"))
    assert made == fresh
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fresh", "made"]


def zero_a_page(path):
    with path.open("r+b") as file:
        file.seek(8192)
        file.write(bytes(4096))


def test_damaged_weights_are_converted_again_in_the_cache_and_refused_in_a_users_folder(model, tmp_path):
    source, folder = tiny.edited(model, tmp_path / "source"), export_model(model, tmp_path / "made").path
    zero_a_page(converted(str(source), None).path / "model.onnx.data")
    np.testing.assert_allclose(ours(source), theirs(model), atol=1e-5)
    zero_a_page(folder / "model.onnx.data")
    with pytest.raises(UsageError, match=r"model\.onnx\.data is damaged"):
        ours(folder)


def test_a_fixed_converter_converts_again_at_the_same_commit_under_a_new_fingerprint(model, monkeypatch):
    commits = iter(["first", "second"])
    monkeypatch.setattr("engine.model.resolving.fetch", lambda name, pin: Checkpoint(model, name, pin or next(commits)))
    before = resolve(Settings(model="owner/fixed", precision="int8")).manifest
    for module in ("export.folder", "export.store"):
        monkeypatch.setattr(f"{module}.CONVERTER", 99)
    after = resolve(Settings(model="owner/fixed", precision="int8")).manifest
    assert (after.revision, after.converter) == ("first", 99)
    assert after.fingerprint != before.fingerprint


def test_whoever_changes_the_converter_decides_whether_scores_change():
    """If they can, raise CONVERTER in export/folder.py. Either way, put the new hash here."""
    root, state = Path(__file__).parents[2] / "export", hashlib.sha256()
    for path in sorted([*root.glob("graph/*.py"), *root.glob("int8/*.py")]):
        state.update("".join(re.sub("#.*", "", path.read_text()).split()).encode())
    assert (CONVERTER, state.hexdigest()[:12]) == (1, "63ad770b53e8")


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_fingerprint_does_not_depend_on_the_machines_rounding(model, tmp_path, monkeypatch, precision):
    here = resolve(Settings(model=model, precision=precision)).manifest
    table = RelativeBias._table
    monkeypatch.setattr(RelativeBias, "_table", lambda self, name, scale: table(self, name, scale * (1 + 1e-6)))
    monkeypatch.setenv("NLI_ENGINE_CACHE", str(tmp_path / "cache"))
    there = resolve(Settings(model=shutil.copytree(model, tmp_path / "copy"), precision=precision)).manifest
    assert here.fingerprint == there.fingerprint
    assert here.checksums != there.checksums
