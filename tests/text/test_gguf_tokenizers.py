"""The tokenizers in GGUF files against those that they were converted from."""

import json

import pytest
from gguf_files import BYTE, CONTROL, NORMAL, UNKNOWN, UNUSED, USER_DEFINED, tiny_llama, write_gguf
from test_family_tokenizers import (
    CORPUS,
    GEMMA,
    O200K_PATTERN,
    QWEN35_PATTERN,
    TEKKEN_PATTERN,
    TEXTS,
    tiktoken,
)
from test_tokenizers import LLAMA3_PATTERN, STYLES, llama2, train, train_sentencepiece
from tokenizers import Tokenizer, normalizers
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX as QWEN2_PATTERN

SIZES = {key: value for key, value in tiny_llama()[0].items() if key.startswith(".")}


def save(folder, architecture="llama", templates=None, **keys):
    metadata = SIZES | {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | (templates or {})
    return write_gguf(folder / "model.gguf", architecture, metadata)


def convert(folder, **keys):
    """Returns the tokenizer without the added tokens' flags, which no file has, and the file."""
    file = json.loads((folder / "tokenizer.json").read_text())
    for token in file["added_tokens"]:
        token |= dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized"], False)
    reference = Tokenizer.from_str(json.dumps(file))
    kinds = {token["id"]: CONTROL if token["special"] else USER_DEFINED for token in file["added_tokens"]}
    ids = range(reference.get_vocab_size())
    return reference, save(
        folder,
        tokens=[*map(reference.id_to_token, ids), "[PAD]"],
        token_type=[*(kinds.get(token, NORMAL) for token in ids), UNUSED],
        merges=[" ".join(pair) for pair in file["model"]["merges"]],
        **keys,
    )


@pytest.mark.parametrize(
    ("model", "pre", "style"),
    [
        ("gpt2", "gpt-2", STYLES["gpt2"]),
        ("gpt2", "smollm", STYLES["single digits"]),
        ("gpt2", "llama-bpe", tiktoken(LLAMA3_PATTERN, ignore_merges=True)),
        ("gpt2", "dbrx", tiktoken(LLAMA3_PATTERN)),
        ("gpt2", "qwen2", tiktoken(QWEN2_PATTERN, normalizer=normalizers.NFC())),
        ("gpt2", "qwen35", tiktoken(QWEN35_PATTERN, normalizer=normalizers.NFC())),
        ("gpt2", "gpt-4o", tiktoken(O200K_PATTERN, ignore_merges=True)),
        ("gpt2", "tekken", tiktoken(TEKKEN_PATTERN, ignore_merges=True)),
        ("gemma4", None, GEMMA),
    ],
)
def test_listed_merges_give_the_ids_of_tokenizers(driver, tmp_path, model, pre, style):
    train(tmp_path, corpus=CORPUS, **style)
    reference, path = convert(tmp_path, model=model, pre=pre, bos_token_id=1, eos_token_id=2)
    texts = [*TEXTS, "Helloab", "aaa"]
    answer = driver(path, texts=texts)
    assert len(answer["names"]) == reference.get_vocab_size() and answer["end_token"] == 2
    for text, result in zip(texts, answer["results"], strict=True):
        ids = reference.encode(text, add_special_tokens=False).ids
        assert result["ids"] == ids, ascii(text)
        assert result["plain_text"] == reference.decode(ids), ascii(text)
    hello = answer["results"][-1]
    assert hello["framed"] == [1] * (pre in ("llama-bpe", "tekken", None)) + hello["ids"]


def save_sentencepiece(folder, reference, architecture="llama", control="<|end|>", **keys):
    ids = range(reference.vocab_size())
    kinds = {UNKNOWN: reference.is_unknown, CONTROL: reference.is_control, BYTE: reference.is_byte}
    return save(
        folder,
        architecture,
        model="llama",
        tokens=[*map(reference.id_to_piece, ids), control],
        scores=[*map(reference.get_score, ids), 0.0],
        token_type=[*(next((k for k in kinds if kinds[k](token)), NORMAL) for token in ids), CONTROL],
        **keys,
    )


@pytest.mark.parametrize("prefix", [True, False])
def test_scores_give_the_ids_of_sentencepiece(driver, tmp_path, prefix):
    reference = train_sentencepiece(tmp_path, model_type="bpe", add_dummy_prefix=prefix)
    path = save_sentencepiece(tmp_path, reference, add_space_prefix=prefix)
    texts = [text for text in TEXTS if "<" not in text]
    for text, result in zip(texts, driver(path, texts=texts)["results"], strict=True):
        assert result["framed"] == [1, *reference.encode(text)], ascii(text)
        assert result["text"] == reference.decode(result["ids"]), ascii(text)


@pytest.mark.parametrize(
    ("architecture", "scheme", "after"),
    [("llama", None, "  a"), ("llama", "first", " a"), ("phi3", None, " a")],
)
def test_the_space_after_a_control_token(driver, tmp_path, architecture, scheme, after):
    reference = train_sentencepiece(tmp_path, model_type="bpe")
    path = save_sentencepiece(tmp_path, reference, architecture, **{"metaspace.prepend_scheme": scheme})
    assert driver(path, texts=["<|end|> a"])["results"][0]["text"] == "<|end|>" + after


def test_mistrals_markers_get_no_space_after_them(driver, tmp_path):
    reference = train_sentencepiece(tmp_path, model_type="bpe")
    path = save_sentencepiece(tmp_path, reference, control="[INST]")
    hello, marker = reference.encode("Hello"), reference.vocab_size()
    assert driver(path, texts=["Hello[INST] Hello"])["results"][0]["ids"] == [*hello, marker, *hello]


def test_without_scores_the_ids_rank_the_merges(driver, tmp_path):
    tokens = ["<unk>", "<s>", "</s>", "a", "b", "c", "bc", "ab"]
    path = save(tmp_path, model="llama", tokens=tokens, scores=[-1000.0] * 8, add_space_prefix=False)
    assert driver(path, texts=["abc"])["results"][0]["ids"] == [3, 6]


def test_a_template_gets_one_bos_if_the_file_adds_it(driver, tmp_path):
    train(tmp_path, **llama2())

    def rendered(source, adds_bos=True, **variables):
        templates = {"tokenizer.chat_template": source, "tokenizer.chat_template.tool_use": "{{ eos_token }}"}
        _, path = convert(tmp_path, model="llama", add_bos_token=adds_bos, templates=templates)
        return driver(path, messages=[], variables=variables)["text"]

    assert rendered("{{ bos_token }}x") == rendered("<s>x") == rendered("x") == "<s>x"
    assert rendered("x", adds_bos=False) == "x"
    assert rendered("x", tools=[]) == "<s></s>"
