"""What a user is told about a checkpoint that is not what it seems."""

import json
import re

import pytest
from checkpoints import edit_config, editing_tensors, save_random_llama
from program import SMALL_MACHINE, failure, quire
from serving import serve

GENERATE = ["generate", *SMALL_MACHINE, "--prompt", "a", "--max-tokens", 1]


def test_tensors_that_the_config_has_no_place_for_are_refused(tmp_path):
    model, other = (save_random_llama(tmp_path / name) for name in ("model", "other"))
    with editing_tensors(model) as tensors:
        for name in ("model.layers.0.self_attn.rotary_emb.inv_freq", "v_head.summary.weight"):
            tensors[name] = tensors["model.norm.weight"].clone()
    assert "warning" not in quire(*GENERATE, model).stderr

    with editing_tensors(other) as tensors:
        tensors["model.layers.1.self_attn.q_proj.bias"] = tensors["model.norm.weight"].clone()
    for arguments in ([other], [model, "--draft-model", other]):
        assert re.search(r"other: .* no place for 1 of .*q_proj\.bias", failure(*GENERATE, *arguments))
    edit_config(model, num_hidden_layers=1)
    assert "no place for 9 of the checkpoint's tensors" in failure(*GENERATE, model)


@pytest.mark.parametrize("name", ["adapter_config.json", "adapter_model.safetensors"])
def test_half_an_adapter_is_refused_with_or_without_its_base(tmp_path, name):
    model, tuned = (save_random_llama(tmp_path / folder) for folder in ("model", "tuned"))
    for folder in (tuned, tmp_path):
        (folder / name).write_text("{}")
    for arguments in ([tuned], [tmp_path], [model, "--draft-model", tuned]):
        assert "adapter_config.json" in failure(*GENERATE, *arguments)


@pytest.mark.parametrize("name", ["generation_config.json", "model.safetensors", "tokenizer_config.json"])
def test_a_broken_link_is_not_taken_for_an_absent_file(tmp_path, name):
    link = save_random_llama(tmp_path) / name
    link.unlink(missing_ok=True)
    link.symlink_to("../blobs/gone")
    assert f"{name}: a broken link to ../blobs/gone" in failure(*GENERATE, tmp_path)


def test_a_folder_without_a_model_is_blamed_on_its_config(tmp_path):
    assert "config.json: No such file" in failure(*GENERATE, tmp_path)


def test_a_draft_model_whose_tokens_mean_something_else_is_refused(tmp_path):
    model, draft = (save_random_llama(tmp_path / name) for name in ("model", "draft"))
    assert "Speculating up to 8 tokens" in quire(*GENERATE, model, "--draft-model", draft).stderr
    tokenizer = json.loads((draft / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] = {name: 255 - id for name, id in tokenizer["model"]["vocab"].items()}
    (draft / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "256 of its 256 token ids mean something else" in failure(*GENERATE, model, "--draft-model", draft)


@pytest.mark.parametrize("cache", ["auto", "int8"])
def test_numbers_that_are_not_finite_fail_their_request_alone(tmp_path, device, cache):
    """Token 5 overflows in K alone, token 6 in V alone, and token 7 is NaN throughout."""
    save_random_llama(tmp_path, hidden_size=52, num_attention_heads=2, intermediate_size=50)
    with editing_tensors(tmp_path) as tensors:
        embeddings = tensors["model.embed_tokens.weight"]
        embeddings[:, :2] = 0
        for channel, (token, name) in enumerate([(5, "k_proj"), (6, "v_proj")]):
            embeddings[token, channel] = 100
            tensors[f"model.layers.0.self_attn.{name}.weight"][3, channel] = 3e38
        embeddings[7] = float("nan")
    sound = {"prompt": [1, 2, 3] * 11, "max_tokens": 3, "logit_bias": {"9": 100}, "logprobs": 0, "seed": 1}
    flags = ["--kv-cache-dtype", cache, "--kv-cache-memory-bytes", "1M", "--max-num-seqs", 2]
    with serve(tmp_path, "--device", device, *flags) as server:
        before = server.post("/v1/completions", **sound, cache_salt="apart")
        for token in (6, 5, 7):
            prompt = [*sound["prompt"][:32], token, 1]
            broken = server.http.post("/v1/completions", json={"prompt": prompt, "max_tokens": 1})
            assert broken.status_code == 500 and "not finite" in broken.text, token
        after = server.post("/v1/completions", **sound)
    assert after["usage"]["prompt_tokens_details"]["cached_tokens"] == 32
    assert after["choices"] == before["choices"]
