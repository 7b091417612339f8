"""Small tokenizers with each family's published steps, and those in vocab.json and merges.txt."""

import json

import pytest
from test_tokenizers import (
    COMMON,
    LLAMA3_PATTERN,
    RARE,
    assert_matches_transformers,
    byte_level,
    llama2,
    random_texts,
    train,
)
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers
from tokenizers import pre_tokenizers as pre
from transformers import Qwen2Tokenizer, Qwen3_5Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX as QWEN35_PATTERN

UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def pattern_by_case(ending, digits):
    words = [rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}{a}{LOWER}{b}{ending}" for a, b in ("*+", "+*")]
    return "|".join([*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"])


O200K_PATTERN = pattern_by_case("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")
TEKKEN_PATTERN = pattern_by_case("", r"\p{N}")

# Merges are learnt across the places where these patterns differ, so a wrong split gives other ids.
WORDS = [*COMMON, "कि", "क्या", "q\u0301", "eBay", "HTTPs", "ǅa", "ʰ", "./", "\n/", "# #", "##"]
CORPUS = random_texts(WORDS, 600, seed=5)
TAGS = ["<|end|>", "<|end|> \n", "<unused7>", "<unused70>", "<bos>", "<mask>", "<tool>\u0338"]
TEXTS = random_texts(WORDS + RARE + TAGS, 150, seed=6) + CORPUS[:50]


def tiktoken(pattern, **options):
    return byte_level(pre.Split(Regex(pattern), "isolated"), **options)


GEMMA = {
    **llama2(config={"tokenizer_class": "GemmaTokenizer"}, model_type="gemma3"),
    "normalizer": normalizers.Replace(" ", "▁"),
    "pre_tokenizer": pre.Split(" ", "merged_with_previous"),
    "decoder": decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]),
}
GEMMA_TOKENS = [
    *(AddedToken(name, special=True) for name in ("<pad>", "<bos>", "<mask>")),
    *(AddedToken(unit * n, normalized=False) for unit in "\n\t▁" for n in range(2, 32)),
    *(AddedToken(f"<unused{n}>", normalized=False) for n in range(6242)),
]
FAMILIES = {
    "qwen3_5": (tiktoken(QWEN35_PATTERN, normalizer=normalizers.NFC()), []),
    "gpt_oss": (tiktoken(O200K_PATTERN, ignore_merges=True), []),
    "mistral3": (tiktoken(TEKKEN_PATTERN, ignore_merges=True), []),
    "gemma3": (GEMMA, GEMMA_TOKENS),
    "phi3": (llama2(), [AddedToken("<|end|>", special=True, rstrip=True)]),
    "phi4": (
        byte_level(pre.Split(Regex(LLAMA3_PATTERN), "removed", invert=True)),
        [AddedToken("<|end|>", special=True, lstrip=True, rstrip=True)],
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_family(driver, tmp_path, family):
    style, added = FAMILIES[family]
    train(tmp_path, corpus=CORPUS, **style)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokenizer.add_tokens(added)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    long_words = [unit * 1000 + "x" for unit in ("A", "a ", "漢A", "\n")]
    assert_matches_transformers(driver, tmp_path, TEXTS + long_words)


@pytest.mark.parametrize(("first_byte", "right"), [(1000, TEKKEN_PATTERN), (0, LLAMA3_PATTERN)])
def test_only_a_tekken_vocabulary_gets_its_pattern_in_place_of_llamas(driver, tmp_path, first_byte, right):
    train(tmp_path, corpus=CORPUS, framed=False, **byte_level())
    file = json.loads((tmp_path / "tokenizer.json").read_text())
    names = [f"<SPECIAL_{n}>" for n in range(1000)]
    names[first_byte:first_byte] = [bytes_to_unicode()[byte] for byte in range(256)]
    file["model"]["vocab"] = {
        name: i for i, name in enumerate(dict.fromkeys([*names, *file["model"]["vocab"]]))
    }
    tokenizer = Tokenizer.from_str(json.dumps({**file, "added_tokens": []}))

    ids = {}
    for pattern in (TEKKEN_PATTERN, LLAMA3_PATTERN):
        tokenizer.pre_tokenizer = tiktoken(pattern)["pre_tokenizer"]
        ids[pattern] = [tokenizer.encode(text).ids for text in CORPUS]
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert ids[TEKKEN_PATTERN] != ids[LLAMA3_PATTERN]
    assert [result["ids"] for result in driver(tmp_path, texts=CORPUS)["results"]] == ids[right]


def train_vocab_files(folder, model_type, config):
    """Returns the first id that is free."""
    train(folder, corpus=CORPUS, model_type=model_type, **byte_level())
    model = Tokenizer.from_file(str(folder / "tokenizer.json")).model
    model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return len(json.loads((folder / "vocab.json").read_text()))


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("gpt2", {}),
        (
            "llama",
            {
                "tokenizer_class": "GPT2Tokenizer",
                "add_prefix_space": True,
                "add_bos_token": True,
                "bos_token": "<s>",
            },
        ),
        ("qwen2", {"tokenizer_class": "GPT2Tokenizer"}),
        ("qwen3_moe", {"add_eos_token": True}),
        ("qwen3_next", {"tokenizer_class": "Qwen2TokenizerFast", "add_prefix_space": True}),
        ("qwen3_5_moe", {"tokenizer_class": "Qwen2Tokenizer"}),
    ],
)
def test_vocab_and_merges(driver, tmp_path, model_type, config):
    train_vocab_files(tmp_path, model_type, config)
    assert_matches_transformers(driver, tmp_path, TEXTS)


@pytest.mark.parametrize("is_older", [False, True])
def test_vocab_and_merges_with_added_tokens(driver, tmp_path, is_older):
    first = train_vocab_files(tmp_path, "qwen3", {})
    ids = {name: first + i for i, name in enumerate(["<|im_start|>", "<|end|>", "<tool>"])}
    special = {"eos_token": "<|end|>", "additional_special_tokens": ["<|im_start|>"]}
    if is_older:
        files = {"added_tokens.json": ids, "special_tokens_map.json": special}
    else:
        added = {i: {"content": name, "special": "|" in name, "normalized": False} for name, i in ids.items()}
        files = {"tokenizer_config.json": {**special, "added_tokens_decoder": added}}
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    assert_matches_transformers(driver, tmp_path, TEXTS)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"tokenizer_class": "Qwen3_5Tokenizer"},
        {"tokenizer_class": "Qwen2Tokenizer", "pretokenize_regex": QWEN35_PATTERN},
    ],
)
def test_vocab_and_merges_of_qwen3_5(driver, tmp_path, config):
    """AutoTokenizer gives this class no files, so the test does."""
    train_vocab_files(tmp_path, "qwen3_5", config)
    files = {"vocab": str(tmp_path / "vocab.json"), "merges": str(tmp_path / "merges.txt")}
    right = Qwen3_5Tokenizer(**files)(TEXTS).input_ids
    assert Qwen2Tokenizer(**files)(TEXTS).input_ids != right
    assert [result["ids"] for result in driver(tmp_path, texts=TEXTS)["results"]] == right
