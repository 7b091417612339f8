"""Whole quantized models, against transformers on the weights that they stand for. -s shows the errors."""

import concurrent.futures
import dataclasses
import json

import pytest
import torch
from checkpoints import editing_config, editing_tensors, save_random_llama
from families import save_variant
from logprobs import RANDOM_TOKENS, error_on_gpus, quire_logprobs, transformers_logprobs
from program import SMALL_MACHINE, failure, quire, tiny_model
from quantized_formats import FORMATS, compressed, is_projection, quantize_checkpoint
from serving import serve

TOKENS = RANDOM_TOKENS[:32]
GENERATE = ["generate", "--prompt", "a", "--max-tokens", 1]


def save_both(tmp_path, family, form, chosen=is_projection):
    """The quantized checkpoint, and transformers' logprobs."""
    plain = tmp_path / "plain"
    save_random_llama(plain) if family == "llama" else save_variant(plain, family)
    folder = quantize_checkpoint(plain, tmp_path / "quantized", form, chosen)
    return folder, transformers_logprobs(plain, TOKENS, torch.float32)


def check_logprobs(folder, wanted):
    error = (quire_logprobs(folder, TOKENS, "--device", "cpu", "--dtype", "float32") - wanted).abs().max()
    print(f"largest error {error:.2e}")
    assert error < 2e-4


def in_experts(name):
    return name.endswith("_proj") and ".experts." in name


@pytest.mark.parametrize(
    ("family", "name", "chosen"),
    [
        ("llama", "gptq-old", is_projection),
        ("llama", "fp8-channel", lambda name: is_projection(name) or name == "lm_head.weight"),
        ("llama", "ct-w4a16-asymmetric", lambda name: is_projection(name) and "k_proj" not in name),
        ("phi3", "ct-w8a8", is_projection),
        ("qwen2-yarn", "gptq", is_projection),
        ("qwen3-moe", "awq", is_projection),
        ("qwen3-moe", "modelopt-nvfp4", is_projection),
        ("qwen3.5-moe", "fp8-block", lambda name: is_projection(name) and "in_proj_a" not in name),
        ("gpt-oss", "mxfp4", in_experts),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_logprobs_in_float32(tmp_path, family, name, chosen):
    check_logprobs(*save_both(tmp_path, family, FORMATS[name], chosen))


def test_one_file_may_mix_formats(tmp_path):
    parts = {"self_attn": "ct-fp8-channel", "gate": "ct-nvfp4", "up": "ct-w4a16", "down": "ct-mxfp4"}
    rules = [FORMATS[name].config["config_groups"]["group_0"]["weights"] for name in parts.values()]
    form = dataclasses.replace(FORMATS["ct-nvfp4"], config=compressed("mixed-precision", *rules))

    def maker(name):
        return is_projection(name) and next(FORMATS[parts[key]].make for key in parts if key in name)

    check_logprobs(*save_both(tmp_path, "llama", form, maker))


@pytest.mark.parametrize(
    ("family", "name", "chosen"),
    [("llama", "fp8-block", is_projection), ("qwen3-moe", "awq", is_projection)],
    ids=["dense", "experts"],
)
def test_the_default_precision_is_close_and_batch_invariant(tmp_path, device, family, name, chosen):
    folder, wanted = save_both(tmp_path, family, FORMATS[name], chosen)
    flags = ["--device", device, "--kv-cache-memory-bytes", "16M", "--no-enable-prefix-caching"]
    with serve(folder, *flags, "--max-num-batched-tokens", 24) as server:

        def logprobs(length):
            reply = server.post(
                "/v1/completions", prompt=TOKENS[:length], max_tokens=0, echo=True, logprobs=0
            )
            return reply["choices"][0]["logprobs"]["token_logprobs"][1:]

        alone = logprobs(len(TOKENS))
        with concurrent.futures.ThreadPoolExecutor() as pool:
            assert all(crowded == alone[: len(crowded)] for crowded in pool.map(logprobs, [3, 20, 9]))
        assert "in bfloat16" in server.log()
    assert (torch.tensor(alone) - wanted).abs().median() < 0.1


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return save_random_llama(tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize(
    "gpus", [pytest.param(1, marks=pytest.mark.cuda), pytest.param(2, marks=pytest.mark.multi_gpu)]
)
def test_awq_runs_on_gpus_as_on_the_cpu(tmp_path, gpus):
    folder = quantize_checkpoint(save_random_llama(tmp_path / "plain"), tmp_path / "awq", FORMATS["awq"])
    assert error_on_gpus(folder, TOKENS[:24], gpus) < 0.01


def test_the_option_must_agree_with_the_checkpoint(plain, tmp_path):
    folder = quantize_checkpoint(plain, tmp_path / "awq", FORMATS["awq"])
    quire(*GENERATE, folder, *SMALL_MACHINE, "-q", "awq_marlin")
    for other in ["int4", "int8", "fp8", "gptq"]:
        assert "is quantized already, with awq" in failure(*GENERATE, folder, *SMALL_MACHINE, "-q", other)
    for other in ["awq", "gguf"]:
        assert "is not quantized" in failure(*GENERATE, plain, *SMALL_MACHINE, "-q", other)


def test_fp8_leaves_alone_what_an_fp8_checkpoint_does(plain, tmp_path):
    folder = quantize_checkpoint(plain, tmp_path / "fp8", FORMATS["fp8-block"], lambda name: "mlp" in name)
    as_it_is, with_option = (
        quire_logprobs(folder, TOKENS, "--device", "cpu", *flags) for flags in ([], ["-q", "fp8"])
    )
    assert torch.equal(as_it_is, with_option)


def test_only_tensors_that_change_nothing_may_be_left_over(plain, tmp_path):
    folder = quantize_checkpoint(plain, tmp_path / "gptq", FORMATS["gptq"])
    attention = "model.layers.0.self_attn."
    with editing_tensors(folder) as tensors:
        tensors[attention + "q_proj.bias"] = torch.zeros(128, dtype=torch.float16)
        tensors[attention + "k_scale"] = torch.tensor(0.5)
    quire(*GENERATE, folder, *SMALL_MACHINE)
    with editing_tensors(folder) as tensors:
        tensors[attention + "q_proj.bias"][5] = 1
        tensors[attention + "q_proj.pre_quant_scale"] = torch.ones(128)
    assert "no place for 2 of the checkpoint's tensors" in failure(*GENERATE, folder, *SMALL_MACHINE)


def test_a_quantizers_file_beside_plain_weights_is_ignored(tmp_path):
    (save_random_llama(tmp_path) / "quantize_config.json").write_text(json.dumps({"bits": 3}))
    quire(*GENERATE, tmp_path, *SMALL_MACHINE)


@pytest.mark.parametrize(("name", "code"), [("awq", "int4"), ("fp8-block", "fp8"), ("ct-nvfp4", "fp4")])
def test_dummy_weights_follow_the_config_even_in_text_config(tmp_path, name, code):
    folder, *flags = tiny_model(tmp_path / "model", num_key_value_heads=2)
    with editing_config(folder) as config:
        text = config | {"model_type": "mistral", "quantization_config": FORMATS[name].config}
        config.update(model_type="mistral3", text_config=text)
    with serve(folder, *flags) as server:
        assert server.post("/v1/completions", prompt="a", max_tokens=2)["usage"]["completion_tokens"] == 2
        assert f"{code} weights" in server.log()
