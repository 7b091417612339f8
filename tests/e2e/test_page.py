"""The web page, in Chromium, against the real program."""

import contextlib
import json
import math

import numpy
import pytest
import safetensors.numpy
from browser import Page, proxy
from program import SMALL_MACHINE, extra_models, tiny_encoder, tiny_model
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from serving import ROOT, serve

CHAT = "/v1/chat/completions"
QUESTION = "What is the capital of France?"
ENDLESS = {"temperature": 100, "seed": 1}  # So hot that the end token is no likelier than any other.
HTML = '<img src="x" onerror="alert(1)"><b>&amp;</b>'


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A server of random bytes, which thinks if it is told "Think". Its name is HTML."""
    arguments = tiny_model(tmp_path_factory.mktemp("page") / "model")
    (arguments[0] / "chat_template.jinja").write_text(
        "{{ messages[0].content }}{{ '<think>' if messages[0].content == 'Think' }}"
    )
    with serve(*arguments, "--served-model-name", HTML) as running:
        yield running


@pytest.fixture
def start():
    """Enters a context that outlives the page, which would log an error if a poll found its server gone."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def visit(driver, start):
    """Opens a page. It must log nothing, but for the failed requests that the test `expects`."""
    opened = []

    def open_page(url, expects=(), **options):
        opened.append((Page(driver, url, **options), expects))
        return opened[-1][0]

    yield open_page
    page, expects = opened[-1]
    page.leave()
    page.requests()
    assert [line for line in page.console() if not any(words in line for words in expects)] == []


def user(text):
    return {"role": "user", "content": text}


def chunk(token, **delta):
    """One of a stream, for the token with these bytes."""
    entry = {"token": token.decode(errors="replace"), "logprob": -1, "bytes": list(token)}
    logprobs = {"content": [{**entry, "top_logprobs": [entry]}]}
    return {"choices": [{"delta": delta, "logprobs": logprobs, "finish_reason": None}]}


def sent_chats(page):
    return [json.loads(request["postData"]) for request in page.requests() if request["url"].endswith(CHAT)]


def test_only_the_files_are_open_and_they_come_with_a_policy(tmp_path):
    with serve(*tiny_model(tmp_path / "model"), "--api-key", "secret") as server:
        for file in (ROOT / "src/server/page").iterdir():
            reply = server.http.get("/" if file.name == "index.html" else f"/page/{file.name}")
            assert reply.content == file.read_bytes()
            assert reply.headers["Content-Security-Policy"].startswith(
                "default-src 'none'; script-src 'self';"
            )
            assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert server.http.post("/").status_code == 405
        assert server.http.get("/page/state").status_code == 401
        assert server.http.get("/page/state", headers={"Authorization": "Bearer secret"}).status_code == 200


def test_a_chat_sends_its_settings_and_history_and_only_to_its_server(server, visit):
    page = visit(server.url)
    sampling = {"temperature": 0.7, "top_p": 0.9, "top_k": 40, "max_tokens": 6, "seed": 5}
    page.configure(system="Be brief.", markdown=False, **sampling)
    opening = [{"role": "system", "content": "Be brief."}, user(QUESTION)]
    expected = server.post(CHAT, messages=opening, **sampling)["choices"][0]["message"]["content"]
    assert page.ask(QUESTION) == expected
    assert page.texts(".answer footer *")[:2] == ["Token limit reached", "6 tokens"]
    urls = [request["url"] for request in page.requests()]
    assert f"{server.url}/page/main.js" in urls
    assert [url for url in urls if not url.startswith((f"{server.url}/", "data:,"))] == []

    page.ask("And Italy?")
    page.find("#new-chat").click()
    assert page.texts("#log *") == []
    page.ask("Hello")
    second, fresh = sent_chats(page)
    assert second["messages"] == [*opening, {"role": "assistant", "content": expected}, user("And Italy?")]
    assert second.items() >= sampling.items()
    assert fresh["messages"] == [opening[0], user("Hello")]


@pytest.mark.parametrize("button", ["#stop", "#new-chat", None])
def test_an_answer_streams_until_it_is_cancelled(server, visit, button):
    def aborts():
        lines = server.http.get("/metrics").text.splitlines()
        return next(float(line.split()[-1]) for line in lines if 'finished_reason="abort"' in line)

    page = visit(server.url)
    page.configure(**ENDLESS, markdown=False)
    before = aborts()
    page.send(QUESTION)
    begun = page.until(lambda: page.text(".answer > .text"))
    page.until(lambda: len(page.text(".answer > .text")) > len(begun))
    assert server.metric("vllm:num_requests_running") == 1

    if button:
        page.find(button).click()
    else:
        page.driver.refresh()
        assert page.answer().startswith(begun)
    page.until(lambda: server.metric("vllm:num_requests_running") == 0 and aborts() == before + 1)
    assert page.texts(".answer footer strong") == ([] if button == "#new-chat" else ["Stopped"])
    assert page.find("#send").is_displayed()


def test_hovering_shows_the_probabilities_that_the_api_gives(server, visit):
    fields = {"temperature": 0, "max_tokens": 4}
    reply = server.post(CHAT, messages=[user(QUESTION)], logprobs=True, top_logprobs=5, **fields)
    tokens = reply["choices"][0]["logprobs"]["content"]
    page = visit(server.url)
    page.configure(**fields)
    page.ask(QUESTION)
    assert page.texts(".token") == [token["token"] for token in tokens]

    page.hover(page.all(".token")[0])
    top = tokens[0]["top_logprobs"]
    assert page.find("#odds").is_displayed()
    assert page.texts("#odds code") == [rival["token"].replace(" ", "·") for rival in top]
    assert page.texts("#odds span") == [f"{math.exp(rival['logprob']):.1%}" for rival in top]
    assert page.texts("#odds .taken code") == [tokens[0]["token"]]
    page.hover(page.find("h1"))
    assert not page.find("#odds").is_displayed()


def test_tokens_that_are_stray_bytes_all_find_their_text(tiny, visit):
    fields = {**ENDLESS, "max_tokens": 200}
    expected = tiny.post(CHAT, messages=[user("Hi")], **fields)["choices"][0]["message"]["content"]
    assert set(expected) - {"\ufffd", *map(chr, range(128))}, "no character took several tokens"
    page = visit(tiny.url)
    page.configure(**fields, markdown=False)
    assert page.ask("Hi") == expected
    # Bytes that are left over at the end never became a character.
    assert "".join(page.texts(".token")).rstrip("\ufffd") == expected.rstrip("\ufffd")


def test_reasoning_is_folded_and_split_characters_are_joined_behind_a_path_prefix(tiny, start, visit):
    chunks = [
        chunk(b"<think>", content=""),
        chunk(b"think", reasoning="think"),
        chunk(b" <", reasoning=" "),
        chunk(b"3", reasoning="<3"),
        chunk(b"</think>"),
        chunk(b"\n\n"),
        chunk(b" in", content="in"),
        chunk(b"\xe2\x82"),
        chunk(b"\xac", content="€"),
        chunk(b"<|im_end|>"),
    ]
    page = visit(start(proxy(tiny, "/llm/", chunks)))
    page.until(lambda: page.text("#model") == HTML)
    assert page.ask(QUESTION) == "in€"
    assert page.texts(".token") == ["think", " ", "<", "3", "in", "€"]
    assert not page.find(".reasoning .text").is_displayed()
    page.find(".reasoning summary").click()
    assert page.find(".reasoning .text").text == "think <3"
    for index, spellings in ((2, ["·<"]), (4, ["·in"]), (5, ["‹E2 82›", "‹AC›"])):
        page.hover(page.all(".token")[index])
        assert page.texts("#odds .taken code") == spellings


def test_reasoning_from_the_server_has_its_probabilities(tiny, visit):
    fields = {**ENDLESS, "max_tokens": 30}
    reasoning = tiny.post(CHAT, messages=[user("Think")], **fields)["choices"][0]["message"]["reasoning"]
    page = visit(tiny.url)
    page.configure(**fields, markdown=False)
    assert page.ask("Think") == ""
    assert page.text(".reasoning .text") == reasoning
    assert "".join(page.texts(".reasoning .token")).rstrip("\ufffd") == reasoning.rstrip("\ufffd") != ""


def test_html_stays_text(tiny, start, visit):
    token = HTML.encode()
    chunks = [chunk(token, reasoning=HTML), chunk(token, content=HTML), {"error": {"message": HTML}}]
    page = visit(start(proxy(tiny, "/", chunks)))
    page.until(lambda: page.text("#model") == HTML)
    page.ask(HTML)
    page.hover(page.find(".token"))
    assert page.texts(".question, .text, .answer .error") == [HTML] * 4
    assert page.text("#odds code") == HTML.replace(" ", "·")
    assert page.all("#model *, :is(#log, #odds) :is(img, b)") == []


def test_a_refused_message_is_handed_back(tiny, visit):
    page = visit(tiny.url, expects=["status of 400"])
    page.configure(max_tokens=5000)
    page.send(QUESTION)
    assert "256" in page.until(lambda: page.find("#refusal").text)
    assert page.find("#message").get_property("value") == QUESTION
    assert page.texts("#log *") == []

    page.configure(max_tokens=1)
    page.ask("")
    assert not page.find("#refusal").is_displayed()
    assert sent_chats(page)[-1]["messages"] == [user(QUESTION)]


@pytest.mark.parametrize(
    ("end", "status", "message"),
    [("terminate", 0, "The server is shutting down."), ("kill", -9, "The connection was lost.")],
)
def test_a_server_that_ends_mid_answer_leaves_the_text_and_an_error(visit, end, status, message):
    with serve(
        *SMALL_MACHINE, "--kv-cache-memory-bytes", "64M", "--shutdown-timeout", 0.2, status=status
    ) as server:
        page = visit(server.url, expects=["net::ERR_"])
        page.configure(**ENDLESS, markdown=False)
        page.send(QUESTION)
        begun = page.until(lambda: page.text(".answer > .text"))
        getattr(server.process, end)()
        assert page.answer().startswith(begun)
        assert page.text(".answer .error") == message
        page.until(lambda: page.text("#connection") == "Offline")
        server.process.wait()


def test_the_menu_starts_at_a_model_that_chats_and_offers_no_chat_with_another(tmp_path, start, visit):
    folder, *flags = tiny_model(tmp_path / "chat")
    chat = {"model": str(folder), "load_format": "dummy", "served_model_name": HTML, "max_num_seqs": 2}
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 32, "lora_alpha": 1}')
    names = [f"base_model.model.model.layers.0.self_attn.q_proj.lora_{side}.weight" for side in "AB"]
    tensors = dict.fromkeys(names, numpy.eye(32, dtype=numpy.float32))
    safetensors.numpy.save_file(tensors, adapter / "adapter_model.safetensors")
    chat |= {"lora_modules": [f"tuned={adapter}"], "max_lora_rank": 32}
    server = start(serve(tiny_encoder(tmp_path / "embed")["model"], *flags, *extra_models(chat)))
    page = visit(server.url)
    assert page.until(lambda: page.texts("#models option")) == [str(tmp_path / "embed"), HTML, "tuned"]
    page.configure(max_tokens=3)
    page.ask("Hi")
    assert sent_chats(page)[-1]["model"] == HTML
    Select(page.find("#models")).select_by_index(2)
    page.ask("Hi")
    assert sent_chats(page)[-1]["model"] == page.text(".answer footer span") == "tuned"
    assert page.find("#cache").is_displayed()

    Select(page.find("#models")).select_by_index(0)
    assert "/v1/embeddings" in page.find("#no-chat").text
    assert not page.find("#message").is_displayed()
    page.until(lambda: not page.find("#cache").is_displayed())
    page.driver.refresh()
    page.until(page.find("#no-chat").is_displayed)


def test_the_key_is_asked_for_until_it_is_right_and_then_kept(tmp_path, start, visit):
    server = start(
        serve(*tiny_model(tmp_path / "model"), "--api-key", "sécret", "--served-model-name", "tiny")
    )
    page = visit(server.url, expects=["status of 401"])
    page.find("#key-dialog[open]")
    assert not page.find("#key-wrong").is_displayed()
    page.press("wrong", Keys.ENTER)
    page.until(page.find("#key-wrong").is_displayed)
    assert page.text("#model") == ""
    page.press("sécret", Keys.ENTER)
    page.until(lambda: page.text("#model") == "tiny")

    page.driver.refresh()
    page.configure(max_tokens=3)
    page.ask("Hi")
    assert "3 tokens" in page.texts(".answer footer *")


def test_the_keyboard_alone_does_it_all(server, visit):
    def tab_to(selector):
        for _ in range(30):
            if page.script("return document.activeElement.matches(arguments[0])", selector):
                return
            page.press(Keys.TAB)
        pytest.fail(f"Tab never reaches {selector}")

    page = visit(server.url)
    tab_to("#show-settings")
    page.press(Keys.ENTER)
    for name, value in ENDLESS.items():
        tab_to(f"[name={name}]")
        page.press(str(value))
    tab_to("#message")
    page.press(QUESTION, Keys.ENTER)
    page.until(lambda: len(page.texts(".token")) > 2)
    page.press(Keys.ESCAPE)
    assert page.text(".answer footer strong") == "Stopped"

    tab_to(".answer > .text")
    tokens = page.all(".token")
    for keys, index in (("", 0), (Keys.RIGHT * 2, 2), (Keys.LEFT, 1), (Keys.END, -1), (Keys.HOME, 0)):
        page.press(keys)
        assert page.all(".token.current") == [tokens[index]]
        assert page.find("#odds").is_displayed()
    page.press(Keys.ESCAPE)
    assert not page.find("#odds").is_displayed()
    tab_to("#new-chat")
    page.press(Keys.SPACE)
    assert page.texts("#log *") == []


def test_a_phone_fits_it_all_and_a_tap_shows_probabilities(server, visit):
    def sticking_out():
        return page.script("""return [...document.querySelectorAll("body, body *")].filter((node) => {
            const { left, right } = node.getBoundingClientRect();
            const { overflowX } = getComputedStyle(node);
            const scrolls = overflowX === "auto" && node.scrollWidth > node.clientWidth;
            return left < 0 || right > 360 || scrolls;
        }).map((node) => node.cloneNode().outerHTML)""")

    page = visit(server.url, phone=True)
    page.configure(temperature=0, max_tokens=8)
    page.find("#show-settings").click()
    assert page.find("#settings").is_displayed()
    assert sticking_out() == []
    page.find("#show-settings").click()
    page.ask("W" * 100)
    page.tap(page.all(".token")[0])
    page.until(page.find("#odds").is_displayed)
    assert sticking_out() == []

    assert not page.find("#engine").is_displayed()
    page.tap(page.find("[value=engine]"))
    page.until(page.find("#page-map i").is_displayed)
    assert not page.find("#odds").is_displayed()
    assert sticking_out() == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_colours_follow_the_system(tiny, visit, scheme):
    body = visit(tiny.url, scheme=scheme).find("body")
    paper, ink = (
        int(body.value_of_css_property(name).split(",")[1]) for name in ("background-color", "color")
    )
    assert (ink - paper if scheme == "dark" else paper - ink) > 150


def test_the_live_view_shows_the_queue_and_shared_then_cached_pages(start, visit):
    def cells(use):
        return len(page.all(f"#page-map i[style*='--{use}']"))

    def total(use):
        return page.text(f"[data-use={use}] dd")

    limits = ["--kv-cache-memory-bytes", "128M", "--block-size", 16, "--max-num-seqs", 2]
    server = start(serve(*SMALL_MACHINE, *limits))
    page = visit(server.url)
    pages = page.until(lambda: cells("free"))
    assert page.texts("#page-totals dd") == ["0", "0", "0", str(pages)]

    body = {
        "prompt": list(range(100, 150)),
        "n": 3,
        "max_tokens": 2000,
        "ignore_eos": True,
        "stream": True,
    }
    with server.http.stream("POST", "/v1/completions", json=body):
        page.until(lambda: total("shared") == "3" and page.text(".readout .later b") != "–")
        assert cells("shared") == 3
        assert cells("in-use") >= 2
        assert page.texts(".readout :is(.running, .waiting)") == ["2 running", "1 waiting"]
        page.until(lambda: float(page.text(".readout .generated b").replace(",", "")) > 0)
        assert page.text(".readout .first b").endswith("s")
        page.until(lambda: "L" in page.find(".line.generated").get_dom_attribute("d"))

    page.until(lambda: total("in-use") == total("shared") == "0")
    assert int(total("cached")) == cells("cached") == pages - cells("free") >= 3
