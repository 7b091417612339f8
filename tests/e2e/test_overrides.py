"""vLLM's flags that change a checkpoint's configs."""

import json

from checkpoints import edit_config
from program import quire, tiny_model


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
