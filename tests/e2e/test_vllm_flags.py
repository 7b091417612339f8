"""What vLLM's flags do in a running server."""

import pytest
from mock_hub import MODEL, MockHub
from program import SMALL_MACHINE, failure, quire, tiny_model
from serving import serve

COMPLETIONS = "/v1/completions"
ORIGIN = "https://app.test"


@pytest.fixture
def model(tmp_path):
    return tiny_model(tmp_path / "model")


def test_every_served_name_answers_as_the_first(model):
    with serve(*model, "--served-model-name", "first", "org/second") as server:
        assert [card.id for card in server.client.models.list()] == ["first", "org/second"]
        assert server.client.models.retrieve("org/second").id == "org/second"
        assert server.post(COMPLETIONS, model="org/second", prompt="a")["model"] == "first"
        assert "org/second" not in server.http.get("/metrics").text
        refusal = server.http.post(COMPLETIONS, json={"model": "third", "prompt": "a"})
        assert refusal.status_code == 404 and "'first' or 'org/second'" in refusal.text


def test_a_flag_without_effect_is_logged_and_not_in_the_help(model):
    guesses = '{"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 4}'
    with serve(*model, "--trust-remote-code", "--speculative-config", guesses, "-tp", 1) as server:
        assert "--trust-remote-code has no effect" in server.log()
        assert "prompt_lookup_max has no effect" in server.log()
        server.post(COMPLETIONS, prompt="a", max_tokens=40, logit_bias={"97": 100})
        assert server.metric("vllm:spec_decode_num_accepted_tokens_total") > 0
    assert "--trust-remote-code" not in quire("serve", "--help").stdout


def test_any_key_opens_in_either_header(model):
    def status(**headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return server.http.get("/version", headers=named).status_code

    with serve(*model, "--api-key", "one", "two", env={"VLLM_API_KEY": "three"}) as server:
        assert status(authorization="Bearer one") == status(x_api_key="two") == 200
        assert status(authorization="Bearer unused", x_api_key="one") == 200
        assert status() == status(x_api_key="") == status(x_api_key="on") == status(x_api_key="three") == 401
    with serve(*model, env={"VLLM_API_KEY": "three"}) as server:
        assert (status(), status(authorization="Bearer three")) == (401, 200)
        assert "VLLM_API_KEY" in server.log() and "three" not in server.log()


def test_the_version_is_the_programs(model):
    with serve(*model) as server:
        assert server.http.get("/version").json() == {"version": quire("--version").stdout.split()[1]}


def preflight(server, origin):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    return server.http.options(COMPLETIONS, headers={"Origin": origin, **asked})


def test_cors_is_off_by_default(model):
    with serve(*model) as server:
        for reply in (preflight(server, ORIGIN), server.http.get("/v1/models", headers={"Origin": ORIGIN})):
            assert not any(name.startswith("access-control") for name in reply.headers)


def test_an_allowed_origin_can_read_answers_streams_and_errors(model):
    with serve(*model, "--api-key", "k", "--allowed-origins", f'["{ORIGIN}"]') as server:
        allowed = preflight(server, ORIGIN)
        assert allowed.headers["Access-Control-Allow-Headers"] == "authorization"
        refused = preflight(server, "https://other.test")
        assert refused.status_code == 400 and "Access-Control-Allow-Origin" not in refused.headers

        def post(path=COMPLETIONS, key="k", **request):
            return server.http.post(path, headers={"Origin": ORIGIN, "x-api-key": key}, **request)

        replies = [
            allowed,
            post(json={"prompt": "a"}),
            post(json={"prompt": "a", "stream": True}),
            post(json={"prompt": 0.5}),
            post(key="wrong"),
            post("/nowhere"),
            post(content=(b" " * 2**20 for _ in range(33))),
        ]
        assert [reply.status_code for reply in replies] == [200, 200, 200, 400, 401, 404, 413]
        assert all(reply.headers.get_list("Access-Control-Allow-Origin") == [ORIGIN] for reply in replies)


def test_a_tokenizer_and_template_from_another_folder(model, tmp_path):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    other = tmp_path / "other"
    other.mkdir()
    assert str(other) in failure("generate", *model, "--prompt", "a", "--tokenizer", other)
    assert "--tokenizer" in failure("generate", *model, "--prompt", "a", "--tokenizer", other / "none")

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet(), reverse=True)
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer.save(str(other / "tokenizer.json"))
    (other / "chat_template.jinja").write_text("<{{ messages[0].content }}>")
    with serve(*model, "--tokenizer", other) as server:
        reply = server.post("/tokenize", messages=[{"role": "user", "content": "hi"}])
        assert reply["tokens"] == tokenizer.encode("<hi>").ids


def test_default_template_variables_yield_to_a_requests_own(model):
    def prompt(**fields):
        reply = server.post("/tokenize", messages=[{"role": "user", "content": "hi"}], **fields)
        return server.post("/detokenize", tokens=reply["tokens"])["prompt"]

    (model[0] / "chat_template.jinja").write_text("{{ enable_thinking }} {{ tone }}")
    with serve(
        *model, "--default-chat-template-kwargs", '{"enable_thinking": false, "tone": "dry"}'
    ) as server:
        assert prompt() == prompt(chat_template_kwargs={"tone": None}) == "False dry"
        assert prompt(chat_template_kwargs={"tone": "warm"}) == "False warm"
        assert prompt(reasoning_effort="low") == "True dry"


def test_a_download_goes_where_the_flag_says_with_its_token(model, tmp_path):
    with MockHub({"config.json": (model[0] / "config.json").read_bytes()}) as hub:
        hub.token = "hf_mock"
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path), "no_proxy": "*"}
        flags = ["--load-format", "dummy", "--download-dir", tmp_path / "here", "--hf-token", hub.token]
        result = quire("bench", MODEL, *SMALL_MACHINE, *flags, "--input-len", 4, "--output-len", 2, env=env)
    assert hub.token not in result.stderr
    assert list(tmp_path.glob("here/models--owner--tiny/snapshots/*/config.json"))
