"""The logprobs of a prompt's tokens, from the real program and from transformers."""

import functools
import random

import torch
import transformers
from checkpoints import VOCAB_SIZE
from serving import serve

RANDOM_TOKENS = tuple(random.Random(0).choices(range(VOCAB_SIZE), k=300))


@functools.cache
def transformers_logprobs(model, tokens, dtype):
    wraps = hasattr(transformers.AutoConfig.from_pretrained(model), "text_config")
    kind = transformers.AutoModelForImageTextToText if wraps else transformers.AutoModelForCausalLM
    return logprobs_of(kind.from_pretrained(model, dtype=dtype), tokens)


def logprobs_of(network, tokens):
    with torch.no_grad():
        logits = network(torch.tensor([tokens])).logits[0, :-1].float()
    return logits.log_softmax(-1)[range(len(tokens) - 1), tokens[1:]]


def quire_logprobs(model, tokens, *arguments):
    with serve(model, "--kv-cache-memory-bytes", "64M", *arguments) as server:
        reply = server.post("/v1/completions", prompt=tokens, max_tokens=0, echo=True, logprobs=0)
    return torch.tensor(reply["choices"][0]["logprobs"]["token_logprobs"][1:])


def largest_float32_error(model, tokens, *arguments):
    ours = quire_logprobs(model, tokens, "--device", "cpu", "--dtype", "float32", *arguments)
    error = (ours - transformers_logprobs(model, tokens, torch.float32)).abs().max()
    print(f"largest error {error:.2e}")
    return error


def error_over_bfloat16s(model, tokens, device, average=torch.mean):
    exact = transformers_logprobs(model, tokens, torch.float32)
    ours = average((quire_logprobs(model, tokens, "--device", device) - exact).abs())
    theirs = average((transformers_logprobs(model, tokens, torch.bfloat16) - exact).abs())
    print(f"{average.__name__} error {ours:.2e}; transformers in bfloat16 {theirs:.2e}")
    return ours / theirs


def error_on_gpus(model, tokens, gpus):
    """The median distance from the CPU's logprobs in float32."""
    wanted = quire_logprobs(model, tokens, "--device", "cpu", "--threads", 1, "--dtype", "float32")
    got = quire_logprobs(
        model, tokens, "--device", "cuda", "--dtype", "float16", "-tp", gpus, "--enforce-eager"
    )
    print(f"median error {(error := (got - wanted).abs().median()):.2e}")
    return error
