"""What `quire.LLM` returns, against the HTTP API that it stands on."""

import dataclasses
import math
import re
import runpy
import sys

import numpy
import peft
import pytest
import torch
import transformers
from checkpoints import editing_tensors, save_random_llama
from program import tiny_encoder
from serving import ROOT, serve

from quire import LLM, LoRARequest, PoolingParams, SamplingParams, StructuredOutputsParams, TokensPrompt

CONTEXT = 96
OPTIONS = {"device": "cpu", "threads": 1, "kv_cache_memory_bytes": "16M", "max_model_len": CONTEXT}
SCORED = SamplingParams(max_tokens=6, seed=3, logprobs=2, ignore_eos=True)


def flags(options):
    return [f"--{key}={value}" for key, value in options.items()]


def logprobs(output):
    choice = output.outputs[0]
    return [each[token].logprob for token, each in zip(choice.token_ids, choice.logprobs, strict=True)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = save_random_llama(tmp_path_factory.mktemp("model"))
    template = (
        "{% for m in messages %}{{ m.content }};{% endfor %}{{ mark }}{{ '>' if add_generation_prompt }}"
    )
    (folder / "chat_template.jinja").write_text(template)
    return folder


@pytest.fixture(scope="module")
def llm(model):
    with LLM(model, enable_lora=True, max_loras=2, max_cpu_loras=2, trust_remote_code=True, **OPTIONS) as llm:
        yield llm


def test_every_field_is_the_servers(llm, model):
    fields = {"n": 2, "seed": 5, "top_k": 40, "max_tokens": 5, "logprobs": 3, "prompt_logprobs": 2}
    [output] = llm.generate("Hello", SamplingParams(**fields))
    with_ids = {"return_token_ids": True, "return_tokens_as_token_ids": True}
    with serve(model, *flags(OPTIONS)) as server:
        choices = server.post("/v1/completions", prompt="Hello", **fields, **with_ids)["choices"]

    assert (output.prompt, output.prompt_token_ids, output.seed) == (
        "Hello",
        choices[0]["prompt_token_ids"],
        5,
    )
    assert output.prompt_logprobs[0] is None
    assert [
        {str(token): dataclasses.asdict(each) for token, each in position.items()}
        for position in output.prompt_logprobs[1:]
    ] == choices[0]["prompt_logprobs"][1:]
    for got, wanted in zip(output.outputs, choices, strict=True):
        for name in ("index", "text", "token_ids", "finish_reason", "stop_reason"):
            assert getattr(got, name) == wanted[name]
        assert [next(iter(position)) for position in got.logprobs] == got.token_ids
        assert got.cumulative_logprob == sum(wanted["logprobs"]["token_logprobs"])
        for position, top in zip(got.logprobs, wanted["logprobs"]["top_logprobs"], strict=True):
            assert {f"token_id:{token}": each.logprob for token, each in position.items()} == top
            ranked = sorted(position.values(), key=lambda each: -each.logprob)
            assert [each.rank for each in ranked] == [1, 2, 3, None][: len(ranked)]


def test_stop_reasons_and_decoded_tokens(llm):
    only = SamplingParams(structured_outputs=StructuredOutputsParams(choice=["a b."]), logprobs=0)
    [whole] = llm.generate("x", only)[0].outputs
    assert [each.decoded_token for position in whole.logprobs[:4] for each in position.values()] == [*"a b."]
    by_text, by_token = llm.generate(
        ["x", "x"],
        [
            dataclasses.replace(only, stop=" b"),
            SamplingParams(allowed_token_ids=[70], stop_token_ids=[70], detokenize=False),
        ],
    )
    assert (by_text.outputs[0].text, by_text.outputs[0].stop_reason) == ("a", " b")
    assert (by_token.outputs[0].finish_reason, by_token.outputs[0].stop_reason) == ("stop", 70)


def test_every_form_of_a_prompt_gives_the_same(llm):
    [wanted] = llm.generate("one;two;!>", SCORED)
    ids = wanted.prompt_token_ids
    forms = [
        {"prompt": "one;two;!>", "cache_salt": "s"},
        ids,
        TokensPrompt(prompt_token_ids=numpy.array(ids)),
    ]
    for output in (*llm.generate(forms, SCORED), *llm.generate(ids, SCORED)):
        assert output.outputs == wanted.outputs

    messages = [{"role": "user", "content": "one"}, {"role": "user", "content": "two"}]
    [alone] = llm.chat(messages, SCORED, chat_template_kwargs={"mark": "!"})
    assert alone.prompt == "one;two;!>"
    assert alone.outputs == llm.generate(alone.prompt_token_ids, SCORED)[0].outputs
    assert [each.prompt for each in llm.chat([messages[:1], messages[1:]])] == ["one;>", "two;>"]
    assert llm.generate([]) == []


def test_the_context_ends_an_output_that_it_has_no_room_for(llm):
    def lengths(max_tokens, **tokenization):
        params = SamplingParams(max_tokens=max_tokens, ignore_eos=True)
        [output] = llm.generate([65] * 80, params, tokenization_kwargs=tokenization)
        return len(output.prompt_token_ids), len(output.outputs[0].token_ids)

    assert lengths(None) == lengths(1000) == (80, CONTEXT - 80)
    assert lengths(1000, truncate_prompt_tokens=50) == (50, CONTEXT - 50)
    assert lengths(30, truncate_prompt_tokens=-1) == (CONTEXT - 30, 30)


def test_bad_input_is_refused_before_any_work(llm):
    class Bar:
        done = 0

        def __init__(self, **_): ...
        def __enter__(self):
            return self

        def __exit__(self, *_): ...
        def update(self):
            Bar.done += 1

    with pytest.raises(ValueError, match=str(CONTEXT)):
        llm.generate([[65]] * 2000 + ["x" * CONTEXT], SamplingParams(max_tokens=50), use_tqdm=Bar)
    assert Bar.done < 300
    with pytest.raises(ValueError, match="temperature"):
        llm.generate("x", SamplingParams(temperature=-1))
    with pytest.raises(ValueError, match="2 prompts, but 1 in the list of SamplingParams"):
        llm.generate(["x", "y"], [SCORED])
    with pytest.raises(TypeError, match="b'abc'"):
        llm.generate(b"abc")
    with pytest.raises(TypeError, match="multi_modal_data"):
        llm.generate({"prompt": "x", "multi_modal_data": {}})
    with pytest.raises(ValueError, match='^unknown key "max_model_length"; the nearest is "max_model_len"'):
        LLM("any", max_model_length=5)
    with pytest.raises(TypeError, match="host"):
        LLM("any", host="localhost")


def test_a_job_is_repeatable_whatever_the_server_has_room_for(model, capsys):
    def texts(**options):
        with LLM(model, **OPTIONS, **options) as llm:
            return [
                each.outputs[0].token_ids
                for each in llm.generate([[65]] * 1300, SamplingParams(max_tokens=4))
            ]

    roomy = texts(max_num_seqs=2)  # Its queue has 1,026 places.
    assert "1300/1300" in capsys.readouterr().err
    assert len(set(map(tuple, roomy))) > 1000
    assert texts(max_num_queued_reqs=20) == roomy


def test_processed_logprobs_have_minus_infinity(model):
    with LLM(model, logprobs_mode="processed_logprobs", **OPTIONS) as llm:
        params = SamplingParams(top_k=1, trace_decode_token_ids=[70, 71], logprobs=0)
        assert logprobs(llm.generate("x", params)[0]) == [-math.inf] * 2


def test_embeddings_are_the_servers(tmp_path):
    options = tiny_encoder(tmp_path / "encoder") | OPTIONS
    texts = ["a", "the longest text", "short"]
    with LLM(**options) as llm, serve(*flags(options)) as server:
        wanted = server.post("/v1/embeddings", input=texts, dimensions=8)["data"]
        outputs = llm.embed(texts, pooling_params=PoolingParams(dimensions=8))
        with pytest.raises(ValueError, match="generate"):
            llm.generate("x")
    assert [each.outputs.embedding for each in outputs] == [
        numpy.float32(each["embedding"]).tolist() for each in wanted
    ]


def save_adapter(model, folder, seed):
    torch.manual_seed(seed)
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(model), config).save_pretrained(
        folder
    )
    return folder


def test_adapters_are_told_apart_kept_and_reloaded(llm, model, tmp_path):
    def run(*adapters):
        return [logprobs(each) for each in llm.generate(["x"] * len(adapters), SCORED, lora_request=adapters)]

    adapters = [LoRARequest("same", 1, save_adapter(model, tmp_path / str(seed), seed)) for seed in range(3)]
    together = run(None, *adapters)
    assert len(set(map(tuple, together))) == 4
    assert [run(each)[0] for each in (None, *adapters)] == together

    save_adapter(model, adapters[2].lora_path, seed=0)
    assert run(adapters[2]) == [together[3]]
    assert run(dataclasses.replace(adapters[2], load_inplace=True)) == [together[1]]
    with pytest.raises(ValueError, match="adapter_config.json"):
        run(LoRARequest("none", 2, tmp_path))


def test_weights_are_updated_and_survive_sleep(llm, model, tmp_path, monkeypatch):
    other = save_random_llama(tmp_path / "other")
    with editing_tensors(other) as tensors:
        tensors["model.norm.weight"] *= 2
    with LLM(other, dtype=torch.bfloat16, **OPTIONS) as fresh:
        wanted = logprobs(fresh.generate("x" * 40, SCORED)[0])
    before = logprobs(llm.generate("x" * 40, SCORED)[0])

    monkeypatch.chdir(tmp_path)
    llm.update_weights("other")
    assert logprobs(llm.generate("x" * 40, SCORED)[0]) == wanted != before
    with pytest.raises(ValueError, match="missing"):
        llm.update_weights("missing")
    llm.update_weights(model)

    llm.sleep()
    with pytest.raises(RuntimeError, match="asleep"):
        llm.generate("x")
    llm.wake_up()
    assert logprobs(llm.generate("x" * 40, SCORED)[0]) == before
    assert llm.generate("x" * 40)[0].num_cached_tokens > 0
    assert llm.reset_prefix_cache() and llm.generate("x" * 40)[0].num_cached_tokens == 0


def test_the_example_trains_and_rescores(model, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", f"--model={model}", "--steps=1", "--questions=2"])
    runpy.run_path(str(ROOT / "examples/rejection_sampling.py"), run_name="__main__")
    steps = re.findall(r"step (\d): reward \S+ [1-9]\d* logprobs rescored", capsys.readouterr().out)
    assert steps == ["0", "1"]
