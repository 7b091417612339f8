"""GGUF files through the real program: each family against transformers, and the ways to name a file."""

import json
import re
import shutil
import struct
from pathlib import Path

import numpy
import pytest
import torch
from families import (
    EXPERTS,
    GEMMA3,
    GEMMA4_E,
    GEMMA4_MOE,
    HYBRID,
    MINISTRAL3,
    NO_PADDING,
    PHI_LONGROPE,
    SHARED_EXPERT,
    YARN,
)
from gguf_files import FACTORS, QUANTIZED_TYPES, Stored, plain, random_tensor, tiny_llama, write_gguf
from gguf_models import random_gguf
from logprobs import RANDOM_TOKENS, error_on_gpus, logprobs_of, quire_logprobs
from program import SMALL_MACHINE, failure, quire
from serving import serve

MIXED = [*QUANTIZED_TYPES, "F16", "BF16"]
WIDE = {"hidden_size": 256, "intermediate_size": 256}  # K-quants need rows of 256.
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ROUTED = {"num_local_experts": 4, "num_experts_per_tok": 2}
DELTA = HYBRID | {"partial_rotary_factor": 0.25}
QKV = (["attn_q", "attn_k", "attn_v"], "attn_qkv")
DELTA_FUSIONS = [
    (["attn_qkv", "attn_gate"], "attn_qkv_gate"),
    (["ssm_beta", "ssm_alpha"], "ssm_beta_alpha"),
    QKV,
]
FAMILIES = {
    "llama3": ("llama", WIDE | {"rope_parameters": LLAMA3, "attention_bias": True}),
    "mixtral": ("mixtral", ROUTED),
    "ministral3": ("ministral3", MINISTRAL3),
    "qwen2": ("qwen2", {"rope_parameters": YARN, "tie_word_embeddings": True, "fusions": [QKV]}),
    "qwen3-moe": ("qwen3_moe", WIDE | EXPERTS | {"norm_topk_prob": True, "head_dim": 32}),
    # Here the value heads are put in order across K-quants' groups.
    "qwen3.5": ("qwen3_5_text", DELTA | WIDE | {"linear_value_head_dim": 64, "fusions": DELTA_FUSIONS}),
    "qwen3.5-moe": ("qwen3_5_moe_text", DELTA | SHARED_EXPERT),
    "qwen3-next": ("qwen3_next", DELTA | SHARED_EXPERT),
    "gemma3": ("gemma3_text", GEMMA3 | {"query_pre_attn_scalar": 32}),
    "gemma4-e": ("gemma4_text", GEMMA4_E | {"global_head_dim": 64, "hidden_size_per_layer_input": 32}),
    "gemma4-moe": ("gemma4_text", GEMMA4_MOE),
    "gpt-oss": ("gpt_oss", ROUTED | {"sliding_window": 45, "head_dim": 32}),
    "phi3": ("phi3", PHI_LONGROPE | {"original_max_position_embeddings": 128, "sliding_window": 45}),
    "smollm3": ("smollm3", NO_PADDING | {"no_rope_layers": [1, 0]}),
    "glm": ("glm", NO_PADDING | {"head_dim": 32, "partial_rotary_factor": 0.5, "fusions": [QKV]}),
}
TOKENS = RANDOM_TOKENS[:150]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_matches_transformers_on_the_dequantized_weights(tmp_path, name):
    model_type, config = FAMILIES[name]
    wanted = logprobs_of(random_gguf(path := tmp_path / "model.gguf", model_type, MIXED, **config), TOKENS)
    options = ["--device", "cpu", "--threads", 1, "--dtype", "float32", "--max-model-len", 1024]
    error = (quire_logprobs(path, TOKENS, *options) - wanted).abs().max()
    print(f"largest error {error:.2e}")
    assert error < 3e-4


def test_a_mixed_file_gives_the_same_bits_alone_and_in_a_batch(tmp_path):
    model = random_gguf(path := tmp_path / "model.gguf", "qwen3_moe", MIXED, **FAMILIES["qwen3-moe"][1])
    prompts = [TOKENS[start:end] for start, end in [(0, 70), (5, 8), (20, 61), (90, 91), (100, 117)]]
    settings = {"max_tokens": 6, "temperature": 0, "logprobs": 3, "echo": True, "ignore_eos": True}
    with serve(path, *SMALL_MACHINE, "--no-enable-prefix-caching") as server:
        together = server.post("/v1/completions", prompt=prompts, **settings)["choices"]
        alone = [server.post("/v1/completions", prompt=one, **settings)["choices"][0] for one in prompts]
    assert [choice["logprobs"] for choice in together] == [choice["logprobs"] for choice in alone]
    ours = torch.tensor(alone[0]["logprobs"]["token_logprobs"][1:70])
    assert (ours - logprobs_of(model, prompts[0])).abs().median() < 0.1


@pytest.mark.parametrize(
    "gpus", [pytest.param(1, marks=pytest.mark.cuda), pytest.param(2, marks=pytest.mark.multi_gpu)]
)
def test_a_mixed_file_runs_on_gpus_as_on_the_cpu(tmp_path, gpus):
    random_gguf(path := tmp_path / "model.gguf", "llama", MIXED, **WIDE)
    assert error_on_gpus(path, TOKENS[:24], gpus) < 0.01


def generated(model, *options):
    arguments = ["--prompt", "Hi", "--max-tokens", 12, "--temperature", 0, *SMALL_MACHINE, *options]
    return quire("generate", model, *arguments).stdout


def test_a_file_its_parts_and_its_folder_are_one_model(tmp_path):
    (folder := tmp_path / "parts").mkdir()
    lone = write_gguf(tmp_path / "sha256-0123", "llama", *tiny_llama())
    write_gguf(folder / "tiny-Q8_0.gguf", "llama", *tiny_llama(), split_max_tensors=4, small_first_shard=True)
    (folder / "mmproj-F16.gguf").write_text("a projector")
    (folder / "config.json").write_text("not read")
    before = set(tmp_path.rglob("*"))
    wanted = generated(lone)
    assert generated(folder / "tiny-Q8_0-00003-of-00004.gguf") == wanted
    assert generated(folder, "--draft-model", lone) == wanted
    assert set(tmp_path.rglob("*")) == before

    write_gguf(folder / "tiny-Q4_0.GGUF", "llama", *tiny_llama("Q4_0"))
    assert f"write {folder}:TAG with one of Q4_0, Q8_0" in failure("bench", folder)
    assert generated(f"{folder}:q8_0") == wanted != generated(f"{folder}:Q4_0")
    shutil.copy(folder / "tiny-Q8_0-00002-of-00004.gguf", folder / "tiny-Q8_0-00004-of-00004.gguf")
    assert "00004-of-00004.gguf: it is part 2 of 4" in failure("bench", f"{folder}:Q8_0")
    (folder / "tiny-Q8_0-00002-of-00004.gguf").unlink()
    assert "00002-of-00004.gguf: No such file" in failure("bench", f"{folder}:Q8_0")


def test_chat_takes_its_template_ends_and_sampling_defaults_from_the_file(tmp_path):
    metadata, tensors = tiny_llama()
    path = write_gguf(tmp_path / "tiny.gguf", "llama", metadata | {"general.sampling.top_k": 1}, tensors)
    chat = {"messages": [{"role": "user", "content": "a<|im_end|>"}], "max_tokens": 8}
    with serve(path, *SMALL_MACHINE) as server:
        first, second = (server.post("/v1/chat/completions", **chat, seed=seed) for seed in (1, 2))
        ended = server.post("/v1/chat/completions", **chat, logit_bias={"256": 50, "258": 100})
    assert first["choices"][0]["message"] == second["choices"][0]["message"]
    assert first["usage"]["prompt_tokens"] == len("a<|im_end|>") + 1
    assert (ended["choices"][0]["finish_reason"], ended["usage"]["completion_tokens"]) == ("stop", 1)


def test_a_batch_job_resumes_only_with_the_same_tokenizer(tmp_path):
    metadata, tensors = tiny_llama()
    (rows := tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": "a", "max_tokens": 2}) + "\n")
    job = ["--input", rows, "--output", tmp_path / "out.jsonl", "--resume", *SMALL_MACHINE]
    quire("batch", write_gguf(tmp_path / "one.gguf", "llama", metadata, tensors), *job)
    quire("batch", write_gguf(tmp_path / "copy.gguf", "llama", metadata, tensors), *job)
    other = write_gguf(tmp_path / "other.gguf", "llama", metadata | {"tokenizer.ggml.pre": "qwen2"}, tensors)
    assert "tokenizer" in failure("batch", other, *job)


def test_another_tokenizer_stands_in_for_an_unknown_one(tmp_path):
    metadata, tensors = tiny_llama()
    known = write_gguf(tmp_path / "known.gguf", "llama", metadata, tensors)
    unknown = write_gguf(tmp_path / "unknown.gguf", "llama", metadata | {"tokenizer.ggml.pre": None}, tensors)
    assert generated(unknown, "--tokenizer", known) == generated(known)


def test_a_draft_head_is_skipped(tmp_path):
    metadata, tensors = tiny_llama()
    metadata |= {".block_count": 2, ".nextn_predict_layers": 1}
    tensors |= {"blk.1.nextn.enorm.weight": plain([1] * 32), "blk.1.ffn_up.weight": IQ3_S}
    path = write_gguf(tmp_path / "tiny.gguf", "llama", metadata, tensors)
    assert "Skipping the checkpoint's mtp" in quire("generate", path, "--prompt", "a", *SMALL_MACHINE).stderr


def test_dummy_weights_have_the_files_types(tmp_path):
    metadata, tensors = tiny_llama("Q4_K", 256)
    for name, kind in {"attn_q": "IQ4_XS", "attn_k": "Q2_K", "ffn_down": "Q6_K"}.items():
        tensors[f"blk.0.{name}.weight"] = random_tensor(kind, (256, 256), GENERATOR)
    path = write_gguf(tmp_path / "tiny.gguf", "llama", metadata, tensors)
    with serve(path, "--load-format", "dummy", *SMALL_MACHINE) as server:
        reply = server.post("/v1/completions", prompt=[1, 2, 3], max_tokens=0, echo=True, logprobs=0)
        assert "in bfloat16, int4, int6, int2 weights" in server.log()
    assert all(-12 < logprob < -1 for logprob in reply["choices"][0]["logprobs"]["token_logprobs"][1:])


def test_loading_holds_little_more_than_the_packed_weights(tmp_path):
    metadata, tensors = tiny_llama("Q4_K", 512)
    layer = {name: tensor for name, tensor in tensors.items() if name.startswith("blk.0.")}
    tensors |= {name.replace("0", str(i)): layer[name] for i in range(64) for name in layer}
    metadata |= {".block_count": 64, ".attention.head_count": 8, ".context_length": 32}
    path = write_gguf(tmp_path / "deep.gguf", "llama", metadata, tensors)
    with serve(path, *SMALL_MACHINE, "--max-num-seqs", 1) as server:
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    held = {key: 1024 * int(size) for key, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
    assert held["VmHWM"] <= 1.1 * held["VmRSS"]
    assert held["RssFile"] < path.stat().st_size / 2


GENERATOR = numpy.random.default_rng(0)
IQ3_S = Stored(21, (1, 256), numpy.zeros(110, numpy.uint8))
UP = "blk.0.ffn_up.weight"
FAULTS = {
    f"tensor {UP} is missing": {UP: None},
    f"tensor {UP} is in IQ3_S, but only F32, ": {UP: IQ3_S},
    f"tensor {UP} has shape [64, 32], but the metadata implies [32, 32]": {
        UP: random_tensor("Q4_0", (64, 32), GENERATOR)
    },
    f"tensor {UP} has rows of 32 weights, but those in Q4_K": {UP: Stored(12, (32, 32), numpy.zeros(72))},
    "tensor blk.0.attn_q.weight overlaps tensor blk.0.attn_k.weight": {
        "blk.0.attn_q.weight": Stored(0, (32, 32), numpy.zeros(8))
    },
    "tensor output_norm.weight is in Q8_0": {"output_norm.weight": random_tensor("Q8_0", (32,), GENERATOR)},
    "tensor rope_freqs.weight must be in F32, with a factor for each of the 8": {
        "rope_freqs.weight": plain([1])
    },
    'such as "blk.1.attn_norm.weight"': {"blk.1.attn_norm.weight": plain([1] * 32)},
    "llama.embedding_scale is 12.0, but this setting is not supported": {".embedding_scale": 12.0},
    "llama.attention.causal is false": {".attention.causal": False},
    "llama.block_count is missing": {".block_count": None},
    'general.type is "adapter"': {"general.type": "adapter"},
    'tokenizer.ggml.pre is "falcon", but only chatglm-bpe, ': {"tokenizer.ggml.pre": "falcon"},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_file_gives_one_line_with_the_cause(tmp_path, message):
    metadata, tensors = tiny_llama()
    for key, value in FAULTS[message].items():
        (tensors if key.endswith(".weight") else metadata)[key] = value
    tensors = {name: tensor for name, tensor in tensors.items() if tensor}
    path = write_gguf(tmp_path / "tiny.gguf", "llama", metadata, tensors)
    line = failure("generate", path, "--prompt", "a", *SMALL_MACHINE)
    assert line.startswith(f"quire: {path}: ") and message in line


@pytest.mark.parametrize("kind", QUANTIZED_TYPES)
def test_a_scale_or_minimum_that_is_not_finite_is_refused(tmp_path, kind):
    metadata, tensors = tiny_llama(kind, 256)
    block = tensors[UP].data[-1]
    good = block.copy()
    for at, bits in zip(FACTORS.get(kind, [0]), [[255, 0xFF * (kind != "MXFP4")], [0, 0x7C]], strict=False):
        block[:] = good
        block[at : at + 2] = bits
        path = write_gguf(tmp_path / "tiny.gguf", "llama", metadata, tensors)
        assert f"{path}: tensor {UP} holds a scale that is not finite" in failure(
            "bench", path, *SMALL_MACHINE
        )


def test_the_models_refusals_name_the_files_tensors(tmp_path):
    metadata, tensors = tiny_llama()
    metadata |= {".expert_count": 2, ".expert_used_count": 1}
    tensors["blk.0.ffn_gate_inp.weight"] = plain(numpy.ones((2, 32)))
    for name, kind in {"gate": "Q8_0", "up": "Q4_0", "down": "Q8_0"}.items():
        del tensors[f"blk.0.ffn_{name}.weight"]
        tensors[f"blk.0.ffn_{name}_exps.weight"] = random_tensor(kind, (2, 32, 32), GENERATOR)
    path = write_gguf(tmp_path / "tiny.gguf", "llama", metadata, tensors)
    line = failure("bench", path, *SMALL_MACHINE)
    assert f"{path}: tensor blk.0.ffn_up_exps.weight must have the same type" in line
    assert "tensor blk.0.ffn_gate_exps.weight" in line


def test_a_cut_or_foreign_file_says_so(tmp_path):
    whole = (path := write_gguf(tmp_path / "tiny.gguf", "llama", *tiny_llama())).read_bytes()
    for content, message in {
        whole[:-1]: "tensor blk.0.ffn_down.weight ends at byte",
        whole[:-1500]: f"tensor {UP} ends at byte",
        whole[: whole.index(UP.encode()) + 25]: f"within its header, at or after tensor {UP}",
        whole[:2000]: "at or after key tokenizer.ggml.tokens",
        whole.replace(b"\5" + bytes(7) + b"llama", b"\5" + bytes(7) + b"mamba"): "only baichuan, chatglm",
        b"GGUF" + struct.pack(">I", 3): "big-endian",
        b"GGUF" + struct.pack("<IQ", 3, 2**40): "tensors, and the limit is 65536",
        b"version https://git-lfs.github.com/spec/v1": "git lfs pull",
    }.items():
        path.write_bytes(content)
        assert message in failure("bench", path, *SMALL_MACHINE)
    assert "no such file" in failure("bench", tmp_path / "typo.gguf")
