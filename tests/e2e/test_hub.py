"""Downloads from a mock hub, into a cache that huggingface_hub shares."""

import concurrent.futures
import hashlib
import io
import json
import subprocess
from pathlib import Path

import huggingface_hub
import numpy
import pytest
import safetensors.numpy
import torch
from huggingface_hub.utils import WeakFileLock
from mock_hub import MODEL, MockHub
from program import SMALL_MACHINE, TINY_CONFIG, command, failure, quire

BENCH = ["bench", *SMALL_MACHINE, "--input-len", 2, "--output-len", 2, "--rounds", 1]
INDEX = "model.safetensors.index.json"
SHAPES = {
    "model.embed_tokens.weight": (256, 32),
    "model.norm.weight": (32,),
    **{f"model.layers.0.{name}_layernorm.weight": (32,) for name in ["input", "post_attention"]},
    **{f"model.layers.0.self_attn.{name}_proj.weight": (32, 32) for name in "qkvo"},
    **{f"model.layers.0.mlp.{name}_proj.weight": (64, 32) for name in ["gate", "up"]},
    "model.layers.0.mlp.down_proj.weight": (32, 64),
}


def weights(names):
    return safetensors.numpy.save({name: numpy.full(SHAPES[name], 0.1, numpy.float16) for name in names})


def torch_file(shapes):
    torch.save({name: torch.full(shape, 0.1) for name, shape in shapes.items()}, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    files = {
        "config.json": json.dumps(TINY_CONFIG).encode(),
        "generation_config.json": b"{}",
        "model.safetensors": weights(SHAPES),
        "consolidated.safetensors": b"unwanted",
        "original/params.json": b"unwanted",
        "original/consolidated.00.pth": b"unwanted",
        "params.json": b"unwanted",
        "pytorch_model.bin": torch_file(SHAPES),
        "README.md": b"unwanted",
    }
    with MockHub(files) as mock:
        mock.cache = tmp_path / "hub"
        for name in ["HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"]:
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("HF_ENDPOINT", mock.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        yield mock


def python_download(hub, name, **options):
    path = huggingface_hub.hf_hub_download(
        MODEL, name, cache_dir=hub.cache, endpoint=hub.url, token=False, **options
    )
    return Path(path)


def partial_weights(hub):
    etag = hashlib.sha256(hub.files["model.safetensors"]).hexdigest()
    return hub.cache / f"models--owner--tiny/blobs/{etag}.incomplete"


def test_fetches_what_is_needed_into_the_standard_cache(hub):
    log = quire(*BENCH, MODEL).stderr
    assert "Downloading model.safetensors 100%" in log and "\033" not in log
    assert hub.downloads == ["config.json", "generation_config.json", "model.safetensors"]

    path = python_download(hub, "model.safetensors", local_files_only=True)
    assert path.read_bytes() == hub.files["model.safetensors"]
    assert path.resolve().name == hashlib.sha256(path.read_bytes()).hexdigest()
    report = huggingface_hub.scan_cache_dir(hub.cache)
    assert not report.warnings
    assert [set(repo.refs) for repo in report.repos] == [{"main"}]


NEWER_FILES = ["tokenizer.json", "chat_template.jinja"]
OLDER_FILES = [
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "vocab.txt",
    "processor_config.json",
    "chat_template.json",
]


@pytest.mark.parametrize("needed", [NEWER_FILES, OLDER_FILES])
def test_fetches_the_files_of_any_tokenizer_but_none_that_others_replace(hub, needed):
    names = [*needed, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"]
    names.append("additional_chat_templates/tool_use.jinja")
    hub.files.update({name: name.encode() for name in [*names, *OLDER_FILES, "tekken.json"]})
    quire(*BENCH, MODEL)
    assert set(hub.downloads) == {*names, "config.json", "generation_config.json", "model.safetensors"}
    for name in names:
        assert python_download(hub, name, local_files_only=True).read_text() == name
    hub.requests = 0
    quire(*BENCH, MODEL)
    assert hub.requests == 0


def test_fetches_what_a_quantizer_left_beside_the_config(hub):
    names = ["hf_quant_config.json", "quantize_config.json", "quant_config.json"]
    hub.files.update({name: name.encode() for name in names})
    quire(*BENCH, MODEL)
    assert set(names) < set(hub.downloads)


def test_a_quantized_model_is_judged_by_its_config_before_any_weights_are_fetched(hub):
    def refusal(commit, quantization, *flags, **shape):
        hub.commit = commit * 40
        config = TINY_CONFIG | shape | {"quantization_config": quantization}
        hub.files["config.json"] = json.dumps(config).encode()
        return failure(*BENCH, MODEL, *flags)

    gptq = {"quant_method": "gptq", "bits": 4}
    assert "desc_act" in refusal("b", gptq | {"desc_act": True})
    assert "quantized already" in refusal("c", gptq, "-q", "int8")
    huge = {"hidden_size": 2**17, "num_attention_heads": 1024, "num_hidden_layers": 1024}
    assert "the weights take 338" in refusal("d", gptq, **huge)  # Of 131,120 GiB in 16 bits.
    assert "model.safetensors" not in hub.downloads


@pytest.mark.parametrize("has_config", [True, False])
def test_an_adapter_comes_without_the_weights_beside_it(hub, tmp_path, has_config):
    base = tmp_path / "base"
    base.mkdir()
    for name in ("config.json", "model.safetensors"):
        (base / name).write_bytes(hub.files[name])
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "base_model_name_or_path": str(base)}
    shapes = {"A": (2, 32), "B": (32, 2)}
    module = "base_model.model.model.layers.0.self_attn.q_proj"
    assert "is no PEFT adapter" in failure(
        *BENCH, base, "--lora-modules", f"a={MODEL}", env={"HF_HOME": str(base)}
    )
    assert "model.safetensors" not in hub.downloads
    hub.files["adapter_config.json"] = json.dumps(config).encode()
    hub.files["adapter_model.safetensors"] = safetensors.numpy.save(
        {f"{module}.lora_{side}.weight": numpy.ones(shape, numpy.float32) for side, shape in shapes.items()}
    )
    if not has_config:
        del hub.files["config.json"], hub.files["params.json"]
    for env in ({}, {"HF_HUB_OFFLINE": "1"}):
        for arguments in ([MODEL], [base, "--lora-modules", f"a={MODEL}"]):
            assert "1 adapter(s)" in quire(*BENCH, *arguments, env=env).stderr
    assert "model.safetensors" not in hub.downloads


def test_a_cached_model_needs_no_network(hub):
    assert "HF_HUB_OFFLINE" in failure(*BENCH, MODEL, env={"HF_HUB_OFFLINE": "True"})
    assert hub.requests == 0
    quire(*BENCH, MODEL)
    hub.requests = 0
    quire(*BENCH, MODEL)
    quire(*BENCH, MODEL, "--revision", hub.commit, env={"HF_HUB_OFFLINE": "1"})
    assert hub.requests == 0


def test_completes_what_huggingface_hub_cached(hub):
    python_download(hub, "config.json")
    python_download(hub, "model.safetensors")
    hub.files |= {"tokenizer_config.json": b"{ }", "added_tokens.json": b"{  }"}
    for name in ("tokenizer_config.json", "generation_config.json"):
        hub.token = "unknown"
        assert f"the cache lacks its {name}" in failure(*BENCH, MODEL)
        quire(*BENCH, MODEL, env={"HF_HUB_OFFLINE": "1"})
        hub.token = None
        python_download(hub, name)
    hub.token = "unknown"
    assert "Using the cached files" in quire(*BENCH, MODEL).stderr

    hub.token = None
    hub.downloads.clear()
    quire(*BENCH, MODEL)
    assert hub.downloads == ["added_tokens.json"]


def add_modules(hub, dense_weights="model.safetensors"):
    """Makes the model one that embeds, and returns the names of the files that say how."""
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Normalize": "Normalize"}
    dense = {"linear.weight": (8, 32)}
    documents = {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()
        ],
        "config_sentence_transformers.json": {"prompts": {}},
        "sentence_bert_config.json": {"do_lower_case": False},
        "1_Pooling/config.json": {"word_embedding_dimension": 32, "pooling_mode": "lasttoken"},
        "2_Dense/config.json": {
            "in_features": 32,
            "out_features": 8,
            "bias": False,
            "activation_function": "torch.nn.modules.linear.Identity",
        },
    }
    hub.files |= {name: json.dumps(content).encode() for name, content in documents.items()}
    hub.files["2_Dense/pytorch_model.bin"] = torch_file(dense)
    if dense_weights == "model.safetensors":
        tensors = {name: numpy.ones(shape, numpy.float32) for name, shape in dense.items()}
        hub.files["2_Dense/model.safetensors"] = safetensors.numpy.save(tensors)
    return [*documents, f"2_Dense/{dense_weights}"]


@pytest.mark.parametrize("dense_weights", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("is_cached", [False, True])
def test_fetches_the_modules_of_an_embedding_model(hub, dense_weights, is_cached):
    names = add_modules(hub, dense_weights)
    if is_cached:
        python_download(hub, "config.json")
        python_download(hub, "model.safetensors")
    assert "It gives embeddings of 8 dimensions" in quire(*BENCH, MODEL).stderr
    assert sorted(hub.downloads) == sorted(
        [*names, "config.json", "generation_config.json", "model.safetensors"]
    )
    hub.requests = 0
    assert "It gives embeddings of 8 dimensions" in quire(*BENCH, MODEL).stderr
    assert hub.requests == 0


def test_an_embedding_model_does_not_start_from_a_cache_that_may_lack_its_modules(hub):
    names = add_modules(hub)
    hub.files |= {"config.json": b'{"model_type": "bert"}', "tokenizer_config.json": b"{ }"}
    for name in ("config.json", "model.safetensors", "tokenizer_config.json"):
        python_download(hub, name)
    assert "the cache lacks its modules.json" in failure(*BENCH, MODEL, env={"HF_HUB_OFFLINE": "1"})
    for name in names:
        hub.token = "unknown"
        assert f"the cache lacks its {name}" in failure(*BENCH, MODEL)
        hub.token = None
        python_download(hub, name)


def test_files_of_a_commit_that_the_hub_has_lost_are_not_marked_absent(hub):
    python_download(hub, "config.json")
    python_download(hub, "model.safetensors")
    lost, hub.commit = hub.commit, "b" * 40
    hub.downloads.clear()
    quire(*BENCH, MODEL)
    assert hub.downloads == ["generation_config.json"]
    assert not (hub.cache / "models--owner--tiny/.no_exist" / lost).exists()


def test_cached_pytorch_weights_are_not_fetched_again_as_safetensors(hub):
    hub.files[INDEX] = json.dumps({"weight_map": {"a": "model-1.safetensors"}}).encode()
    for name in ["config.json", INDEX, "pytorch_model.bin"]:
        python_download(hub, name)
    hub.downloads.clear()
    quire(*BENCH, MODEL)
    assert hub.downloads == ["generation_config.json"]


def test_hf_hub_cache_wins_over_hf_home(hub, tmp_path):
    quire(*BENCH, MODEL, env={"HF_HUB_CACHE": "~/elsewhere", "HOME": str(tmp_path)})
    assert (tmp_path / "elsewhere/models--owner--tiny/refs/main").read_text() == hub.commit
    assert not hub.cache.exists()


def test_fetches_the_shards_that_the_index_lists(hub):
    del hub.files["model.safetensors"], hub.files["pytorch_model.bin"]
    assert "other weight formats" in failure(*BENCH, MODEL)

    shards = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(SHAPES)}
    hub.files[INDEX] = json.dumps({"weight_map": shards}).encode()
    hub.files["part-0.safetensors"] = weights(list(SHAPES)[0::2])
    assert "lacks part-1.safetensors" in failure(*BENCH, MODEL)

    hub.files["part-1.safetensors"] = weights(list(SHAPES)[1::2])
    quire(*BENCH, MODEL)
    assert sorted(hub.downloads[2:]) == [INDEX, "part-0.safetensors", "part-1.safetensors"]


def test_without_safetensors_it_fetches_pytorch_weights(hub):
    del hub.files["model.safetensors"]
    hub.files["pytorch_model-1-of-1.bin"] = hub.files.pop("pytorch_model.bin")
    index = {"weight_map": dict.fromkeys(SHAPES, "pytorch_model-1-of-1.bin")}
    hub.files["pytorch_model.bin.index.json"] = json.dumps(index).encode()
    quire(*BENCH, MODEL)
    assert hub.downloads[2:] == ["pytorch_model.bin.index.json", "pytorch_model-1-of-1.bin"]


def test_without_a_config_it_fetches_metas_parts(hub):
    half = {
        "tok_embeddings.weight": (256, 16),
        "output.weight": (128, 32),
        **{f"{name}norm.weight": (32,) for name in ["", "layers.0.attention_", "layers.0.ffn_"]},
        **{f"layers.0.attention.w{name}.weight": (16, 32) for name in "qkv"},
        "layers.0.attention.wo.weight": (32, 16),
        **{f"layers.0.feed_forward.w{name}.weight": (128, 32) for name in "13"},
        "layers.0.feed_forward.w2.weight": (32, 128),
    }
    hub.files.clear()
    hub.files["params.json"] = b'{"dim": 32, "n_heads": 2, "n_layers": 1, "vocab_size": -1}'
    hub.files["consolidated.00.pth"] = torch_file(half)
    assert "lacks consolidated.01.pth" in failure(*BENCH, MODEL)

    hub.files["consolidated.01.pth"] = torch_file({**half, "rope.freqs": (8,)})
    quire(*BENCH, MODEL)
    assert sorted(hub.downloads) == sorted(hub.files)
    hub.requests = 0
    quire(*BENCH, MODEL)
    assert hub.requests == 0


def test_another_revision_reuses_the_files_that_it_shares(hub):
    quire(*BENCH, MODEL)
    hub.commit, hub.branch = "b" * 40, "refs/pr/1"
    hub.files["generation_config.json"] = b'{"eos_token_id": 3}'
    hub.downloads.clear()
    quire(*BENCH, MODEL, "--revision", "refs/pr/1")
    assert hub.downloads == ["generation_config.json"]
    assert (
        hub.commit in python_download(hub, "config.json", revision="refs/pr/1", local_files_only=True).parts
    )


def test_weights_are_not_fetched_in_vain(hub):
    quire(*BENCH, MODEL, "--load-format", "dummy")
    hub.commit = "b" * 40
    hub.files["config.json"] = b'{"model_type": "gpt2"}'
    assert "gpt2" in failure(*BENCH, MODEL)
    hub.commit = "c" * 40
    huge = {"hidden_size": 2**17, "num_attention_heads": 1024, "num_hidden_layers": 1024}
    hub.files["config.json"] = json.dumps({**TINY_CONFIG, **huge}).encode()
    assert f"{MODEL}: the weights take" in failure(*BENCH, MODEL)
    hub.commit = "d" * 40
    hub.files["config.json"] = json.dumps(TINY_CONFIG).encode()
    hub.files["tokenizer.json"] = b'{"model": {"type": "WordLevel"}}'
    assert "WordLevel" in failure("generate", MODEL, "--prompt", "a", *SMALL_MACHINE)
    assert "model.safetensors" not in hub.downloads


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda body: (200, {}, body[:-1] + b"?"), "checksum"),
        (lambda body: (200, {}, body + b"?"), "more than its"),
        (lambda body: (200, {}, b""), "0 bytes"),
        (lambda body: (503, {"Retry-After": 0}, body), "HTTP 503"),
    ],
    ids=["changed", "long", "empty", "error"],
)
def test_a_failed_download_never_enters_the_cache(hub, damage, cause):
    sound, hub.damage = hub.damage, damage
    message = failure(*BENCH, MODEL)
    assert "model.safetensors" in message and cause in message
    assert not partial_weights(hub).with_suffix("").exists()
    hub.damage = sound
    quire(*BENCH, MODEL)


def test_a_small_file_is_checked_against_its_name_in_git(hub):
    hub.etags["generation_config.json"] = "0" * 40
    assert "generation_config.json does not match the hub's checksum" in failure(*BENCH, MODEL)


def test_a_connection_that_keeps_breaking_still_gets_there(hub):
    hub.damage = lambda body: (200, {"Content-Length": len(body)}, body[:15000])
    quire(*BENCH, MODEL)
    assert hub.ranges == [None, "bytes=15000-", "bytes=30000-"]


@pytest.mark.parametrize("case", ["sound", "no ranges", "damaged", "whole"])
def test_the_next_run_resumes(hub, case):
    whole, sound = hub.files["model.safetensors"], hub.damage
    hub.damage = lambda body: (
        (200, {"Content-Length": len(body)}, body[:100]) if body == whole else (410, {}, b"")
    )
    assert "model.safetensors" in failure(*BENCH, MODEL)
    assert partial_weights(hub).read_bytes() == whole[:100]

    hub.damage, hub.honours_ranges, hub.ranges = sound, case != "no ranges", []
    partial_weights(hub).write_bytes({"damaged": bytes(100), "whole": whole}.get(case, whole[:100]))
    quire(*BENCH, MODEL)
    assert hub.ranges == {"damaged": ["bytes=100-", None], "whole": []}.get(case, ["bytes=100-"])
    assert python_download(hub, "model.safetensors", local_files_only=True).read_bytes() == whole
    assert not partial_weights(hub).exists()


def test_waits_for_a_file_that_huggingface_hub_is_downloading(hub):
    blob = partial_weights(hub).with_suffix("")
    lock = hub.cache / f".locks/models--owner--tiny/{blob.name}.lock"
    lock.parent.mkdir(parents=True)
    with WeakFileLock(lock):
        process = subprocess.Popen(command(*BENCH, MODEL), stderr=subprocess.PIPE, text=True)
        assert any("Waiting for another process" in line for line in process.stderr)
        blob.write_bytes(hub.files["model.safetensors"])
    log = process.communicate()[1]
    assert process.returncode == 0, log
    assert "model.safetensors" not in hub.downloads


def test_processes_that_start_together_download_once(hub):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: quire(*BENCH, MODEL), range(4)))
    assert sorted(hub.downloads) == ["config.json", "generation_config.json", "model.safetensors"]


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_opens_a_gated_model_and_never_reaches_the_cdn(hub, tmp_path, monkeypatch, source):
    hub.token = "hf_mock"
    assert f"gated: ask for access at {hub.url}/{MODEL}, then set HF_TOKEN" in failure(*BENCH, MODEL)
    assert "granted access" in failure(*BENCH, MODEL, env={"HF_TOKEN": "hf_other"})
    if source == "variable":
        monkeypatch.setenv("HF_TOKEN", hub.token)
    else:
        (tmp_path / "token").write_text(hub.token + "\n")
    assert hub.token not in quire(*BENCH, MODEL).stderr
    assert hub.tokens_at_cdn == [None]


def test_a_mistyped_model_is_explained(hub, tmp_path):
    for path in ["./typo", "../typo", tmp_path / "typo", "a/b/c", "models/typo/"]:
        assert "no such folder, and not a Hugging Face name" in failure(*BENCH, path)
    assert "this is a file" in failure(*BENCH, __file__)
    assert "config.json: No such file" in failure(*BENCH, tmp_path)
    assert "not a branch" in failure(*BENCH, MODEL, "--revision", "../x")
    assert hub.requests == 0

    assert "models/typo: no such folder" in failure(*BENCH, "models/typo")
    assert "revision typo" in failure(*BENCH, MODEL, "--revision", "typo")
    assert not hub.cache.exists()


def test_a_hub_that_is_down_or_is_none_is_explained(hub):
    hub.commit = "not-a-commit"
    assert "does not answer as a Hugging Face hub" in failure(*BENCH, MODEL)
    assert not hub.cache.exists()
    hub.close()
    assert "owner/tiny: no such folder, and cannot download" in failure(*BENCH, MODEL)
