"""Teaches SmolLM2 to open its answers with a sentence of six words, by rejection-sampling fine-tuning.

Each step samples answers with Quire, keeps the best one to each question, trains a LoRA adapter on those with
PEFT, and loads it into the running engine.

    pip install . peft && python examples/rejection_sampling.py
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from quire import LLM, CompletionOutput, LoRARequest, RequestOutput, SamplingParams, TokensPrompt

TOPICS = ["the Moon", "a violin", "the Nile", "a volcano", "chess", "a bee", "coffee", "a glacier"]


def reward(answer: CompletionOutput) -> float:
    """An answer ends at its first full stop. It gets 1 for six words, and less the further it is off."""
    return 1 / (1 + abs(len(answer.text.split()) - 6))


def check_rescoring(llm: LLM, rollouts: list[RequestOutput]) -> int:
    """Scores each answer again as part of a prompt, and returns how many logprobs were compared."""
    pairs = [(rollout, answer) for rollout in rollouts for answer in rollout.outputs]
    rescored = llm.generate(
        [
            TokensPrompt(prompt_token_ids=rollout.prompt_token_ids + answer.token_ids)
            for rollout, answer in pairs
        ],
        SamplingParams(max_tokens=0, prompt_logprobs=0),
        lora_request=[rollout.lora_request for rollout, _ in pairs],
        use_tqdm=False,
    )
    for (rollout, answer), output in zip(pairs, rescored, strict=True):
        assert answer.logprobs and output.prompt_logprobs
        scored = output.prompt_logprobs[len(rollout.prompt_token_ids) :]
        for token, sampled, again in zip(answer.token_ids, answer.logprobs, scored, strict=True):
            assert again and again[token].logprob == sampled[token].logprob  # Equal, and not just close.
    return sum(len(answer.token_ids) for _, answer in pairs)


def train(policy: PeftModel, optimizer: torch.optim.Optimizer, rollouts: list[RequestOutput]) -> None:
    """One update on each question's best answer, with the very tokens that were sampled."""
    for rollout in rollouts:
        best = max(rollout.outputs, key=reward)
        tokens = torch.tensor([rollout.prompt_token_ids + best.token_ids])
        labels = torch.tensor([[-100] * len(rollout.prompt_token_ids) + best.token_ids])
        policy(input_ids=tokens, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=3, help="rounds of training")
    parser.add_argument("--questions", type=int, default=len(TOPICS))
    parser.add_argument("--samples", type=int, default=8, help="answers to each question")
    options = parser.parse_args()

    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    policy = get_peft_model(base, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([each for each in policy.parameters() if each.requires_grad], lr=1e-3)

    chats = [[{"role": "user", "content": f"What is {topic}?"}] for topic in TOPICS[: options.questions]]
    params = SamplingParams(n=options.samples, temperature=0.8, max_tokens=32, stop=".", logprobs=0)
    adapter = None
    with (
        LLM(options.model, enable_lora=True, max_model_len=256) as llm,
        tempfile.TemporaryDirectory() as folder,
    ):
        for step in range(options.steps + 1):
            rollouts = llm.chat(chats, params, lora_request=adapter, use_tqdm=False)
            mean = statistics.mean(reward(answer) for rollout in rollouts for answer in rollout.outputs)
            compared = check_rescoring(llm, rollouts)
            print(f"step {step}: reward {mean:.2f}, {compared} logprobs rescored bit for bit")
            print(f"  {rollouts[0].outputs[0].text!r}")
            if step < options.steps:
                train(policy, optimizer, rollouts)
                adapter = LoRARequest("policy", step + 1, Path(folder, str(step + 1)))
                policy.save_pretrained(adapter.lora_path)


if __name__ == "__main__":
    main()
