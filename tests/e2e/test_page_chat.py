"""What can be done with a conversation in the page: copy, edit, retry and reload."""

import pytest
from browser import proxy
from selenium.webdriver.common.keys import Keys
from test_page import ENDLESS, chunk, sent_chats, start, tiny, user, visit  # noqa: F401

CODE = 'def f():\n    return "<b>"'
TOKENS = ["A **", "bo", "ld** one:\n", "```python\n", CODE, "\n```"]


@pytest.fixture
def scripted(tiny, start, visit):  # noqa: F811
    """A page whose every answer is TOKENS."""
    return visit(start(proxy(tiny, "/", [chunk(text.encode(), content=text) for text in TOKENS])))


def test_markdown_keeps_its_tokens_and_is_copied_as_it_was_written(scripted):
    page = scripted

    def copied(selector):
        button = page.find(selector)
        button.click()
        page.until(lambda: button.text == "Copied")
        field = page.find("#message")
        field.clear()
        field.send_keys(Keys.CONTROL, "v")
        return field.get_property("value")

    page.ask("Hi")
    assert page.texts(".text strong .token") == ["bo", "ld"]
    assert page.texts("pre :is(.keyword, .string)") == ["def", "return", '"<b>"']
    page.hover(page.find(".text strong .token"))
    assert page.texts("#odds .taken code") == [r"ld**·one:\n"]

    assert copied(".code .copy") == CODE
    page.script("delete Navigator.prototype.clipboard")  # As over plain HTTP on a LAN.
    assert copied(".answer footer .copy") == "".join(TOKENS)
    page.configure(markdown=False)
    assert page.texts(".token") == TOKENS


def test_edit_and_retry_replace_what_follows_unless_they_are_refused(tiny, visit):  # noqa: F811
    page = visit(tiny.url, expects=["status of 400"])
    page.configure(**ENDLESS, max_tokens=4, markdown=False)
    first = page.ask("One")
    page.ask("Two")
    assert [button.is_displayed() for button in page.all(".retry")] == [False, True]
    page.configure(max_tokens=5)
    page.find(".retry").click()
    page.until(lambda: "5 tokens" in page.texts(".answer footer *"))
    assert page.texts(".question") == ["One", "Two"]
    assert sent_chats(page)[-1]["messages"] == [
        user("One"),
        {"role": "assistant", "content": first},
        user("Two"),
    ]

    page.configure(max_tokens=5000)
    page.all(".edit")[0].click()
    page.press(" more", Keys.ENTER)
    page.until(page.find("#refusal").is_displayed)
    assert page.texts(".question") == ["One", "Two"] and len(page.all(".answer")) == 2
    page.configure(max_tokens=4)
    page.find(".editor .primary").click()
    page.answer()
    assert page.texts(".question") == ["One more"] and page.all(".editor") == []
    assert sent_chats(page)[-1]["messages"] == [user("One more")]


def test_a_reload_keeps_the_conversation_even_when_its_probabilities_do_not_fit(scripted):
    page = scripted
    page.configure(system="Be brief.")
    page.ask("Hi")
    page.press("A draft")
    shown = page.find("#log").get_property("innerHTML")
    page.driver.refresh()
    assert page.find("#log").get_property("innerHTML") == shown
    page.ask("")
    assert [message["content"] for message in sent_chats(page)[-1]["messages"]] == [
        "Be brief.",
        "Hi",
        "".join(TOKENS),
        "A draft",
    ]

    texts = page.texts(".question, .answer > .text")
    page.script("""for (let size = 1 << 23, index = 0; size > 1; ++index) {
        try { sessionStorage.setItem(index, "x".repeat(size)); } catch { size >>= 1; }
    }""")
    page.ask("More")
    page.driver.refresh()
    assert page.texts(".question, .answer > .text") == [*texts, "More", texts[1]]
    assert page.all(".answer:nth-child(2) .token") == [] != page.all(".answer:last-child .token")

    page.find("#new-chat").click()
    page.driver.refresh()
    assert page.texts("#log *") == []
