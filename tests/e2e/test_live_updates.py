"""Adapters, pauses and new weights over HTTP. tests/engine has the orders in which they can meet requests."""

import concurrent.futures
import json
import re
import shutil

import httpx
import peft
import pytest
import torch
import transformers
from checkpoints import edit_config, editing_tensors, save_random_llama
from program import SMALL_MACHINE, extra_models, failure, quire, tiny_model
from serving import serve, wait_until

ADMIN = {"Authorization": "Bearer secret"}
SAMPLE = {"prompt": "x" * 70, "max_tokens": 8, "seed": 1, "logprobs": 1, "ignore_eos": True}
ENDLESS = SAMPLE | {"max_tokens": 16000}


def save_adapter(folder, base, seed):
    torch.manual_seed(seed)
    config = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(
        folder
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    save_random_llama(root / "old", max_position_embeddings=16384, eos_token_id=None)
    (root / "old/chat_template.jinja").write_text("{{ messages[0].content }}")
    with editing_tensors(shutil.copytree(root / "old", root / "new")) as tensors:
        for tensor in tensors.values():
            tensor.mul_(1.1)
    for seed, name in enumerate("ab"):
        save_adapter(root / name, root / "old", seed)
    return root


@pytest.fixture(scope="module")
def live(root):
    options = ["--served-model-name", "base", "--enable-lora", "--lora-modules", f"a={root / 'a'}"]
    options += ["--api-key", "user", "--admin-root", root, "--max-num-queued-reqs", 2]
    with serve(root / "old", *SMALL_MACHINE, *options, env={"QUIRE_ADMIN_KEY": "secret"}) as running:
        running.http.headers["x-api-key"] = "user"
        yield running


def admin(server, path, status=200, **body):
    reply = server.http.post(path, json=body or None, headers=ADMIN)
    assert reply.status_code == status, reply.text
    return reply.json() if status == 200 else reply.json()["error"]["message"]


def answer(server, **fields):
    reply = server.post("/v1/completions", **SAMPLE | fields)
    return reply["system_fingerprint"], reply["choices"][0]["logprobs"]


def test_the_routes_need_their_own_key_and_stay_below_the_root(live, root, server, tmp_path):
    assert "only with --admin-key" in admin(server, "/pause", 404)
    document = live.http.get("/openapi.json").json()
    for path, item in document["paths"].items():
        for method, operation in item.items():
            if operation.get("tags") == ["admin"]:
                assert live.http.request(method, path).status_code == 401
    (root / "link").symlink_to(tmp_path)
    (root / "linked").mkdir()
    (root / "linked/config.json").symlink_to(tmp_path / "config.json")
    (tmp_path / "config.json").touch()
    for outside in [tmp_path, tmp_path / "absent", f"{root}-2", "..", "link", "absent/../link", "linked"]:
        assert "--admin-root" in admin(live, "/update_weights", 403, weight_dir=str(outside))
        assert "--admin-root" in admin(
            live, "/v1/load_lora_adapter", 403, lora_name="c", lora_path=str(outside)
        )
    assert "not a folder" in admin(live, "/update_weights", 400, weight_dir="absent")
    assert "'mod' is not known" in admin(live, "/pause?mod=wait", 400)
    model = tiny_model(tmp_path / "tiny")
    assert "needs --admin-key" in failure("serve", *model, "--admin-root", root)
    assert "must differ" in failure("serve", *model, "--admin-key", "k", "--api-key", "k")


def test_adapters_come_and_go_by_name(live, root):
    base, first = answer(live), answer(live, model="a")
    assert "'load_inplace'" in admin(live, "/v1/load_lora_adapter", 400, lora_name="a", lora_path="b")
    assert "is taken" in admin(live, "/load_lora_adapter", 400, lora_name="base", lora_path="b")
    assert "adapter_config.json" in admin(live, "/v1/load_lora_adapter", 400, lora_name="b", lora_path="new")
    admin(live, "/v1/load_lora_adapter", lora_name="b", lora_path=str(root / "b"))
    second = answer(live, model="b")
    assert len({json.dumps(part) for part in (*base, *first, *second)}) == 6
    assert live.post("/v1/completions", model="b", **SAMPLE)["model"] == "b"
    cards = live.http.get("/v1/models").json()["data"]
    assert [(card["id"], card["parent"]) for card in cards] == [("base", None), ("a", "base"), ("b", "base")]

    admin(live, "/v1/load_lora_adapter?load_inplace=true", lora_name="b", lora_path="a")
    assert "a base model" in admin(live, "/update_weights", 400, weight_dir="new", model="b")
    assert "UTF-8" in admin(live, "/load_lora_adapter?lora_name=%ff", 400, lora_path="a")
    assert answer(live, model="b") == first
    admin(live, "/v1/unload_lora_adapter", lora_name="b")
    assert live.http.post("/v1/completions", json={"model": "b", **SAMPLE}).status_code == 404
    assert "not loaded" in admin(live, "/v1/unload_lora_adapter", 404, lora_name="b")


def test_a_pause_aborts_open_requests_and_a_full_queue_does_not_block_resuming(live):
    before = answer(live)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        completion = pool.submit(live.post, "/v1/completions", model="a", **ENDLESS)
        body = {"messages": [{"role": "user", "content": "x"}], "max_tokens": 16000, "ignore_eos": True}
        message = pool.submit(live.http.post, "/v1/messages", json=body)
        wait_until(lambda: live.metric("vllm:num_requests_running") == 2)
        admin(live, "/load_lora_adapter", lora_name="a", lora_path="a")
        series = re.search(r"^vllm:lora_requests_info{(.*)}", live.http.get("/metrics").text, re.M)[1]
        assert series == 'max_lora="4",model_name="base",running_lora_adapters="a",waiting_lora_adapters=""'
        admin(live, "/pause")
        assert completion.result()["choices"][0]["finish_reason"] == "abort"
        assert message.result().status_code == 503

        held = [pool.submit(answer, live) for _ in range(2)]
        wait_until(lambda: live.metric("vllm:num_requests_waiting") == 2)
        assert live.http.get("/is_paused", headers=ADMIN).json() == {"is_paused": True}
        assert live.http.get("/health").status_code == 200
        admin(live, "/resume")
        assert [each.result() for each in held] == [before] * 2


def test_a_pause_that_is_given_up_holds_no_model_and_an_abort_ends_an_updates_wait(root):
    extra = {"model": str(root / "old"), "served_model_name": "second", "kv_cache_memory_bytes": "16M"}
    options = [*extra_models(extra), "--admin-key", "secret", "--admin-root", root]
    with (
        serve(root / "old", *SMALL_MACHINE, *options) as two,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        endless = pool.submit(two.post, "/v1/completions", model="second", **ENDLESS)
        wait_until(lambda: two.metric("vllm:num_requests_running") == 1)
        with pytest.raises(httpx.ReadTimeout):
            two.http.post("/pause?mode=wait", headers=ADMIN, timeout=0.2)
        answer(two)
        update = pool.submit(admin, two, "/update_weights", weight_dir="new", model="second")
        assert not concurrent.futures.wait([update], timeout=0.1).done
        admin(two, "/pause?mode=abort")
        assert endless.result()["choices"][0]["finish_reason"] == "abort"
        assert update.result()["status"] == "ok"

        held = pool.submit(two.http.post, "/v1/completions", json=SAMPLE)
        wait_until(lambda: two.metric("vllm:num_requests_waiting") == 1)
        two.process.terminate()
        assert held.result(timeout=20).status_code == 503


def test_sleep_and_the_prefix_cache(live):
    def cached():
        return live.post("/v1/completions", **SAMPLE)["usage"]["prompt_tokens_details"]["cached_tokens"]

    before = answer(live, model="a")
    cached()
    assert cached() == 64
    admin(live, "/reset_prefix_cache")
    assert cached() == 0
    admin(live, "/sleep?level=2")
    assert admin(live, "/wake_up?tags=weights") == {"is_sleeping": True}
    assert admin(live, "/wake_up?tags=weights&tags=kv_cache") == {"is_sleeping": False}
    assert answer(live, model="a") == before


def test_updates_under_load_give_the_answers_of_fresh_starts(live, root):
    with serve(root / "new", *SMALL_MACHINE, "--enable-lora") as fresh:
        old, new = answer(live, max_tokens=100), answer(fresh, max_tokens=100)
    assert old[1] != new[1]
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for folder, wanted in [("new", new), ("old", old)] * 2:
            open_answers = [pool.submit(answer, live, max_tokens=100) for _ in range(3)]
            open_answers[0].result()
            assert admin(live, "/update_weights", weight_dir=folder)["system_fingerprint"] == wanted[0]
            assert all(each.result() in (old, new) for each in open_answers)
            assert answer(live, max_tokens=100) == wanted

    with editing_tensors(shutil.copytree(root / "new", root / "wide")) as tensors:
        tensors.update({name: tensor.float() for name, tensor in tensors.items()})
    assert "in float32, and the model's is" in admin(live, "/update_weights", 400, weight_dir="wide")
    edit_config(shutil.copytree(root / "new", root / "other"), rms_norm_eps=0.1)
    assert "its config differs" in admin(live, "/update_weights", 400, weight_dir="other")
    assert answer(live, max_tokens=100) == old


def test_a_folder_with_an_adapter_is_that_adapter_over_its_base(live, root, tmp_path):
    both = shutil.copytree(root / "old", shutil.copytree(root / "a", tmp_path / "both"), dirs_exist_ok=True)
    (root / "a/adapter.gguf").touch()  # As llama.cpp's converter leaves it.
    config = json.loads((both / "adapter_config.json").read_text()) | {"base_model_name_or_path": "/absent"}
    (both / "adapter_config.json").write_text(json.dumps(config))
    row = json.dumps({"custom_id": "1", "url": "/v1/completions", "body": SAMPLE})
    for folder in (root / "a", both):
        output = quire("batch", folder, *SMALL_MACHINE, "-i", "-", "-o", "-", stdin=row).stdout
        assert json.loads(output)["response"]["body"]["choices"][0]["logprobs"] == answer(live, model="a")[1]
    (both / "model.safetensors").unlink()
    assert "the base model of the adapter" in failure("generate", both, "--prompt", "x")
