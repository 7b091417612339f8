"""One random Llama in each format that Llama 2 was published in, written by torch and transformers."""

import json
import os
import shutil

import pytest
import torch
import transformers
from checkpoints import save_random_llama
from logprobs import RANDOM_TOKENS
from program import SMALL_MACHINE, failure, quire
from serving import serve

GENERATE = ["generate", *SMALL_MACHINE, "--prompt", "a", "--max-tokens", 1]
HEAD_DIM = 32
PARAMS = {
    "dim": 128,
    "multiple_of": 32,
    "ffn_dim_multiplier": 0.55,  # With multiple_of, the 192 of save_random_llama.
    "n_heads": 4,
    "n_kv_heads": 2,
    "n_layers": 2,
    "norm_eps": 1e-6,
    "vocab_size": -1,
}
# For each of transformers' names, Meta's, and the axis along which its parts are cut.
META_NAMES = {
    "embed_tokens": ("tok_embeddings", 1),
    "lm_head": ("output", 0),
    "input_layernorm": ("attention_norm", None),
    "post_attention_layernorm": ("ffn_norm", None),
    "model.norm": ("norm", None),
    "self_attn.q_proj": ("attention.wq", 0),
    "self_attn.k_proj": ("attention.wk", 0),
    "self_attn.v_proj": ("attention.wv", 0),
    "self_attn.o_proj": ("attention.wo", 1),
    "mlp.gate_proj": ("feed_forward.w1", 0),
    "mlp.down_proj": ("feed_forward.w2", 1),
    "mlp.up_proj": ("feed_forward.w3", 0),
}


def run(folder):
    """The logprobs of the random tokens, and the fingerprint."""
    with serve(folder, *SMALL_MACHINE, "--dtype", "float32") as server:
        reply = server.post("/v1/completions", prompt=RANDOM_TOKENS, max_tokens=0, echo=True, logprobs=0)
        assert "warning" not in server.log()
    return reply["choices"][0]["logprobs"]["token_logprobs"][1:], reply["system_fingerprint"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_random_llama(tmp_path_factory.mktemp("safetensors"))


@pytest.fixture(scope="module")
def model(source):
    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)


@pytest.fixture(scope="module")
def from_safetensors(source):
    return run(source)


@pytest.fixture
def folder(source, tmp_path):
    """The checkpoint without its weights."""
    return shutil.copytree(source, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))


def save_plain(model, folder):
    tensors = model.state_dict()
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(HEAD_DIM // 2)
    torch.save(tensors, folder / "pytorch_model.bin")


def save_shards(model, folder):
    tensors = model.state_dict()
    files = {name: f"pytorch_model-0000{i % 3 + 1}-of-00003.bin" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        torch.save({name: tensors[name] for name in tensors if files[name] == file}, folder / file)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))


def save_views_of_one_storage(model, folder):
    """As trainers that flatten their parameters do. Every other matrix lies transposed."""
    tensors = model.state_dict()
    flat = torch.empty(sum(tensor.numel() for tensor in tensors.values()), dtype=torch.bfloat16)
    pieces = flat.split([tensor.numel() for tensor in tensors.values()])
    for i, (piece, (name, tensor)) in enumerate(zip(pieces, tensors.items(), strict=True)):
        tensors[name] = (piece.view(tensor.t().shape).t() if i % 2 else piece.view(tensor.shape)).copy_(
            tensor
        )
    torch.save(tensors, folder / "pytorch_model.bin")


def save_parameters_with_attributes(model, folder):
    tensors = {}
    for i, (name, tensor) in enumerate(model.state_dict().items()):
        tensors[name] = torch.nn.Parameter(tensor) if i % 3 else tensor
        if i % 2:
            tensors[name].partition_dim = 0
    torch.save(
        {**tensors, "step": 3, "loss": 0.5, "notes": [None]}, folder / "pytorch_model.bin", pickle_protocol=4
    )


def save_as_meta(model, folder, count):
    parts = [{"rope.freqs": torch.ones(HEAD_DIM // 2)} for _ in range(count)]
    for name, tensor in model.state_dict().items():
        ours = next(key for key in META_NAMES if key in name)
        theirs, axis = META_NAMES[ours]
        if theirs in ("attention.wq", "attention.wk"):  # A head's two halves take turns.
            tensor = tensor.unflatten(0, (-1, 2, HEAD_DIM // 2)).transpose(1, 2).flatten(0, 2)
        for i, part in enumerate(parts):
            piece = tensor if axis is None else tensor.chunk(count, axis)[i]
            part[name.replace(ours, theirs).removeprefix("model.")] = piece.clone()
    for i, part in enumerate(parts):
        part["layers.0.attention.inner_attention.rope.freqs"] = part["rope.freqs"]
        torch.save(part, folder / f"consolidated.{i:02}.pth")
    for name in ["config.json", "generation_config.json"]:
        (folder / name).unlink()
    (folder / "params.json").write_text(json.dumps(PARAMS))


@pytest.mark.parametrize(
    "save", [save_plain, save_shards, save_views_of_one_storage, save_parameters_with_attributes]
)
def test_pytorch_files_give_the_bits_of_safetensors(model, folder, from_safetensors, save):
    save(model, folder)
    assert run(folder) == from_safetensors


def test_tied_weights_under_two_names_are_one_matrix(tmp_path):
    wanted = run(save_random_llama(tmp_path, tie_word_embeddings=True))
    save_plain(transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16), tmp_path)
    (tmp_path / "model.safetensors").unlink()
    assert run(tmp_path) == wanted


@pytest.mark.parametrize("parts", [1, 2])
def test_metas_folder_gives_the_logprobs_of_safetensors(model, folder, from_safetensors, parts):
    save_as_meta(model, folder, parts)
    assert run(folder)[0] == pytest.approx(from_safetensors[0], abs=1e-4)


def test_a_faulty_folder_of_metas_is_explained(model, folder):
    save_as_meta(model, folder, 2)
    second = folder / "consolidated.01.pth"
    torch.save({**torch.load(second), "output.weight": torch.ones(3, 128)}, second)
    assert 'consolidated.01.pth: its part of "lm_head.weight" is F32 [3, 128]' in failure(*GENERATE, folder)
    second.unlink()
    assert "consolidated.01.pth: No such file" in failure(*GENERATE, folder)
    (folder / "consolidated.00.pth").unlink()
    assert "consolidated.00.pth is missing" in failure(*GENERATE, folder)
    quire(*GENERATE, folder, "--load-format", "dummy")


def test_what_is_not_a_state_dict_is_refused_and_never_run(model, folder):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(folder / "ran"),)

    def refusal(value, **options):
        torch.save(value, folder / "pytorch_model.bin", **options)
        return failure(*GENERATE, folder)

    tensors = model.state_dict()
    assert 'asks for "posix.mkdir"' in refusal({**tensors, "code": Code()})
    assert not (folder / "ran").exists()
    assert "torch.nn.modules.linear.Linear" in refusal(model.lm_head)
    assert "does not hold a dictionary of tensors" in refusal({"model": tensors})
    assert "before version 1.6" in refusal(tensors, _use_new_zipfile_serialization=False)
    assert '"I8"' in refusal({**tensors, "lm_head.weight": tensors["lm_head.weight"].char()})
