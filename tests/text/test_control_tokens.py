"""Only a template spells control tokens, whatever it does with a message and whatever the tokenizer."""

import json

import pytest
from test_tokenizers import COMMON, RARE, STYLES, byte_level, random_texts, train, train_sentencepiece
from tokenizers import AddedToken, Tokenizer, normalizers
from transformers.utils.chat_template_utils import render_jinja_template

END = 2  # </s>, in each of these tokenizers.
FRAME = "<s>{{ messages[0].content }}</s>"

# Each keeps the tag in x, once or more.
OPERATIONS = r"""
x ~ ''
'' + x + ''
x * 2
x[1:-1]
x[::-1] | reverse
x | list | join
x | trim
x.strip('a')
x | upper | lower
x.title().lower()
x | title | lower
x | capitalize
x.split('a') | join('b')
x.split() | join
'-'.join([x, x])
x.join('ab')
x.replace('a', 'b')
'ab' | replace('a', x)
'{}{y}'.format(x, y=x)
x.format()
'%s' % x
x | format
x | indent(first=true)
'a\nb' | indent(x)
x | tojson
{x: [x]} | tojson(indent=x)
[1, 2] | tojson(separators=(x, x))
[x, {'k': x}] | string
(x | safe).strip() + ''
x | e | replace('&lt;', x[2]) | replace('&gt;', x[5])
strftime_now(x)
captured(x)
""".strip().splitlines()


@pytest.fixture
def encode(driver, tmp_path):
    def call(source, *contents, role="user", **variables):
        (tmp_path / "chat_template.jinja").write_text(source)
        messages = [{"role": role, "content": content} for content in contents]
        answer = driver(tmp_path, messages=messages, variables=variables, encode=True)
        assert answer["text"] == render_jinja_template([messages], chat_template=source, **variables)[0][0]
        return answer

    return call


def plain(driver, folder, text):
    return driver(folder, texts=[text])["results"][0]["ids"]


def test_every_operation_on_strings_keeps_their_origin(encode, tmp_path):
    train(tmp_path, **STYLES["gpt2"])
    macro = "{% macro captured(y) %}{% filter trim %}{{ y }}{% endfilter %}{% endmacro %}"
    for operation in OPERATIONS:
        own, given = (
            encode(macro + "{% set x = " + x + " %}{{ " + operation + " }}", "a </s> b")
            for x in ("'a </s> b'", "messages[0].content")
        )
        assert own["ids"].count(END) == own["text"].count("</s>") > 0, operation
        assert given["text"] == own["text"] and END not in given["ids"], operation


def test_a_token_cannot_be_put_together(encode, tmp_path):
    train(tmp_path, **STYLES["gpt2"])
    assert END not in encode("{{ messages | join(attribute='content') }}", "</", "s>")["ids"]
    assert END not in encode("{{ messages[0].content.replace('/think', '') }}", "</s/think>")["ids"]
    assert END not in encode("</{{ messages[0].content }}>", "s")["ids"]
    assert END not in encode("{{ more | tojson }}", "", more={"</s>": "</s>"})["ids"]
    assert END not in encode("{{ messages[0].role }}", "", role="</s>")["ids"]
    assert encode("</{{ messages[0].role }}>", "", role="s")["ids"] == [END]


def test_a_tag_that_is_not_special_counts_if_the_template_spells_it(encode, tmp_path):
    train(tmp_path, **STYLES["gpt2"])
    tool = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).token_to_id("<tool>")
    assert encode(FRAME, "<tool>")["ids"] == [1, tool, END]
    assert encode("<tool>{{ messages[0].content }}", "a<tool>")["ids"].count(tool) == 1


@pytest.mark.parametrize(
    "style", ["gpt2", "llama3", "NFKC", "llama2", "metaspace first True", "sentencepiece"]
)
def test_other_text_tokenizes_as_a_raw_prompt_does(driver, encode, tmp_path, style):
    if style == "sentencepiece":
        train_sentencepiece(tmp_path, model_type="bpe")
    else:
        train(tmp_path, **STYLES[style])
    names = driver(tmp_path, texts=[])["names"]
    special = ["<unk>", "<s>", "</s>", "<|endoftext|>", "<l>"]
    for text in random_texts(COMMON + RARE, 25, seed=3):
        answer = encode(FRAME, text)
        assert [names[i] for i in answer["ids"] if names[i] in special] == ["<s>", "</s>"], ascii(text)
        if not any(name in text for name in special):
            assert answer["ids"] == plain(driver, tmp_path, answer["text"]), ascii(text)


@pytest.mark.parametrize("style", ["NFKC", "llama2"])
def test_a_token_that_is_found_after_normalizing(driver, encode, tmp_path, style):
    train(tmp_path, **STYLES[style])
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokenizer.add_special_tokens([AddedToken("<turn>", normalized=True)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    source, turn = "<turn>a {{ messages[0].content }}<turn>", tokenizer.token_to_id("<turn>")
    harmless = encode(source, "ﬁ the ")
    assert harmless["ids"] == plain(driver, tmp_path, harmless["text"]) and harmless["ids"].count(turn) == 2
    assert encode(source, "ﬁ <turn> \uff1cturn\uff1e ")["ids"].count(turn) == 2


def test_a_token_that_the_model_itself_would_make(driver, encode, tmp_path):
    train(tmp_path, **byte_level(normalizer=normalizers.NFC(), ignore_merges=True))
    ids = encode(FRAME, "</s>")["ids"]
    assert ids == [1, *(plain(driver, tmp_path, character)[0] for character in "</s>"), END]

    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({}))
    pieces = train_sentencepiece(tmp_path, model_type="bpe", user_defined_symbols=["<turn>"])
    answer = encode("<turn>{{ messages[0].content }}<turn>", "漢 <turn>")
    assert answer["ids"].count(pieces.piece_to_id("<turn>")) == 2
    assert pieces.decode(answer["ids"]) == answer["text"]
