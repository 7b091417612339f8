"""vLLM's flags that change a checkpoint's configs."""

import json

from checkpoints import edit_config
from program import failure, quire, tiny_model


def logprobs(*arguments):
    body = {"prompt": "Once upon a time", "max_tokens": 4, "logprobs": 0, "temperature": 0}
    rows = "".join(json.dumps(body) + "\n" for _ in range(3))
    lines = quire("batch", *arguments, "-i", "-", "-o", "-", stdin=rows).stdout.splitlines()
    bodies = [json.loads(line)["response"]["body"] for line in lines]
    return [(body["system_fingerprint"], body["choices"][0]["logprobs"]) for body in bodies]


def test_hf_overrides_give_the_bits_of_an_edited_config_in_any_batch(tmp_path):
    model = tiny_model(tmp_path / "model")
    changes = {"rope_parameters": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 256}}
    plain = logprobs(*model)
    overridden = logprobs(*model, "--hf-overrides", json.dumps(changes), "--max-model-len", 1024)
    edit_config(model[0], **changes)
    assert overridden == logprobs(*model, "--max-model-len", 1024, "--max-num-seqs", 1)
    assert overridden[0][0] != plain[0][0] and overridden[0][1] != plain[0][1]


def test_generation_overrides_replace_the_models_defaults_and_cap_the_length(tmp_path):
    model = tiny_model(tmp_path / "model")

    def choices(*flags, rows=({},)):
        text = "".join(json.dumps({"prompt": "a", "seed": 1, "max_tokens": 30} | row) + "\n" for row in rows)
        lines = quire("batch", *model, *flags, "-i", "-", "-o", "-", stdin=text).stdout.splitlines()
        lines = sorted(map(json.loads, lines), key=lambda line: line["custom_id"])
        return [line["response"]["body"]["choices"] for line in lines]

    rows = [{"temperature": 0.7, "top_k": 9}, {"temperature": 0.7}, {"temperature": 0, "max_tokens": 5}]
    narrow, wide, greedy, shorter = choices(rows=[*rows, {"temperature": 0, "max_tokens": 3}])
    assert narrow != wide

    (model[0] / "generation_config.json").write_text('{"do_sample": false, "top_k": 9}')
    flag = "--override-generation-config"
    assert choices(f"{flag}.temperature", 0.7) == [narrow]
    assert choices(flag, '{"temperature": 0.7, "top_k": null}') == [wide]
    assert choices(f"{flag}.temperature", 0.7, "--generation-config", "vllm") == [wide]
    assert choices(f"{flag}.max_new_tokens", 5, rows=[{}, {"max_tokens": 3}]) == [greedy, shorter]
    assert f"with {flag}: top_p" in failure("generate", *model, "--prompt", "a", f"{flag}.top_p", 2)
