"""Loading from a folder or the cache: what is missing is an error, and what changes is noticed."""

import json
import os
import shutil

import pytest
import safetensors.torch
import torch
import transformers
from tokenizers import Tokenizer, models

from iclbook.lab import hub
from iclbook.lab.devices import enough_memory
from iclbook.lab.hub import load_pretrained, revision_of

SIZE = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


def save(folder, family="llama"):
    config = transformers.AutoConfig.for_model(family, vocab_size=5, eos_token_id=1, **SIZE)
    torch.manual_seed(0)
    auto = "AutoModelForSeq2SeqLM" if family == "t5" else "AutoModelForCausalLM"
    getattr(transformers, auto).from_config(config).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({w: n for n, w in enumerate("?.abc")}, "?"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token=".")
    tokenizer.chat_template = "{{ messages }}"
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def folder(tmp_path):
    return save(tmp_path / "model")


def edit_weights(folder, edit):
    weights = safetensors.torch.load((path := folder / "model.safetensors").read_bytes())
    edit(weights)
    safetensors.torch.save_file(weights, path, metadata={"format": "pt"})


def test_a_revision_follows_every_file_of_the_model(folder):
    seen = [load_pretrained(str(folder), device="cpu").revision]
    assert seen == [revision_of(str(folder))]
    for path in folder.iterdir():
        content, times = bytearray(path.read_bytes()), path.stat()
        content[-2] ^= 1
        path.write_bytes(content)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
        seen.append(revision_of(str(folder)))
    assert len(set(seen)) == len(seen) > 5


def test_a_revision_ignores_the_place_the_dates_and_other_files(folder, tmp_path):
    moved = shutil.copytree(folder, tmp_path / "moved", copy_function=shutil.copy)
    os.utime(moved / "config.json", (0, 0))
    for name in ("README.md", "run.jsonl", "results.json"):
        (moved / name).write_text("mine")
    assert revision_of(str(moved)) == revision_of(str(folder))
    assert revision_of(str(tmp_path)) is revision_of("nobody/nothing") is None


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox", "qwen2", "t5"])
@pytest.mark.parametrize("lost", ["tokenizer*", "tokenizer.json"])
def test_a_folder_without_its_tokeniser_is_an_error(tmp_path, family, lost):
    for path in save(tmp_path, family).glob(lost):
        path.unlink()
    with pytest.raises(OSError, match="tokeniser's files are missing"):
        load_pretrained(str(tmp_path), device="cpu")


def test_a_tokeniser_that_has_lost_its_end_token_is_an_error(folder):
    (folder / "tokenizer_config.json").unlink()
    with pytest.raises(OSError, match=r"tokenizer_config\.json is missing"):
        load_pretrained(str(folder), device="cpu")


def test_a_download_without_its_tokeniser_is_completed(tmp_path, monkeypatch):
    import huggingface_hub

    repository = tmp_path / "cache/models--nobody--tiny"
    snapshot = save(repository / "snapshots" / ("0" * 40), "gpt2")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    lost = [(shutil.move(path, tmp_path), path) for path in list(snapshot.glob("tokenizer*"))]
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub, "_require_on_hub", lambda name: [shutil.move(*one) for one in lost])
    _, tokenizer, revision = load_pretrained("nobody/tiny", device="cpu")
    assert tokenizer.convert_tokens_to_ids(["a", "c"]) == [2, 4] and revision == snapshot.name


def test_weights_that_would_be_random_are_an_error(folder):
    edit_weights(folder, lambda weights: weights.pop("lm_head.weight"))
    with pytest.raises(OSError, match=r"1 of its weights, such as lm_head\.weight.*random$"):
        load_pretrained(str(folder), device="cpu")


def test_weights_of_another_shape_or_cut_short_are_an_error(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"intermediate_size": 4}))
    with pytest.raises(OSError, match="3 of its weights"):
        load_pretrained(str(folder), device="cpu")
    os.truncate(folder / "model.safetensors", 2000)
    with pytest.raises(OSError, match="cannot load the model"):
        load_pretrained(str(folder), device="cpu")


def test_running_out_of_memory_is_one_line_and_other_errors_pass():
    with pytest.raises(OSError, match=r"too little memory for this$"), enough_memory("this"):
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(OSError, match="too little memory"), enough_memory("this"):
        raise torch.OutOfMemoryError
    with pytest.raises(RuntimeError, match="size"), enough_memory("this"):
        torch.ones(2) + torch.ones(3)
