"""What vLLM's benchmark client and dashboards read of a server."""

import re

import pytest
from program import tiny_model
from serving import serve


def test_the_root_and_the_metrics_of_drafts_and_phases(tmp_path):
    model = tiny_model(tmp_path / "model")
    with serve(*model, "--served-model-name", "tiny", "--num-speculative-tokens", 3) as server:
        (card,) = server.http.get("/v1/models").json()["data"]
        assert (card["id"], card["root"]) == ("tiny", str(model[0]))
        tokens = server.post("/tokenize", model=card["root"], prompt="ab")["tokens"]
        assert server.post("/detokenize", model=card["root"], tokens=tokens[-2:])["prompt"] == "ab"
        for path, name in ("/tokenize", "other"), ("/v1/completions", card["root"]):
            assert server.http.post(path, json={"model": name, "prompt": "a"}).status_code == 404

        server.post("/v1/completions", prompt="a" * 20, max_tokens=21, allowed_token_ids=[97])
        drafts = server.metric("vllm:spec_decode_num_drafts_total")
        accepted = server.metric("vllm:spec_decode_num_accepted_tokens_total")
        series = re.findall(r'per_pos_total{.*position="(\d)"} (\d+)', server.http.get("/metrics").text)
        assert [position for position, _ in series] == ["0", "1", "2"]
        counts = [int(count) for _, count in series]
        assert counts[0] == drafts > 0 and sum(counts) == accepted and counts == sorted(counts, reverse=True)

        def seconds(name):
            assert server.metric(f"vllm:{name}_seconds_count") == 1
            return server.metric(f"vllm:{name}_seconds_sum")

        queue, prefill, decode = (
            seconds(f"request_{phase}_time") for phase in ("queue", "prefill", "decode")
        )
        assert prefill > 0 and decode > 0
        assert queue + prefill == pytest.approx(seconds("time_to_first_token"))
        assert queue + prefill + decode == pytest.approx(seconds("e2e_request_latency"))
        assert prefill + decode == pytest.approx(seconds("request_inference_time"))
        assert decode / 20 == pytest.approx(seconds("request_time_per_output_token"))
