"""Ids and decoded text against tokenizers, transformers and sentencepiece, on seeded awkward text."""

import io
import json
import random
import re

import pytest
import sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

COMMON = [
    *("the", " the", " and", "ing", "Hello", " world", "a", "aa", "ab", "_", "'s", "'LL", "n't", ".", "?!"),
    *(" ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", "1", "23", "4567", "é", "漢字", " Ж", "▁"),
]
RARE = [
    *("e\u0301", "\u0323\u0307", "\u0307\u0323", "\u1112\u1161\u11ab", "\u212b", "ﬁ", "²", "٣", "Ⅷ", "'ſ"),
    *(
        "🦜",
        "👩\u200d💻",
        "\xa0",
        "\x85",
        "\u180e",
        "\u2028",
        "\u3000",
        "\ufeff",
        "\0",
        "\x04",
        "\x1c",
        "\x7f",
    ),
    *("<s>", "</s>", "<unk>", "<s", "<0x41>", "<|im_start|>", "<|endoftext|>", "<l>", "<r>", "word", "<n> x"),
    *("<tool>", "<tool>s"),
]
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def random_texts(fragments, count, seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(fragments, k=rng.randrange(14))) for _ in range(count)]


CORPUS = random_texts(COMMON, 600, seed=1)
TEXTS = [*random_texts(COMMON + RARE, 250, seed=2), *["Helloab", "aaa"] * 2]


def train(
    folder,
    normalizer,
    pre_tokenizer,
    decoder,
    config,
    model_type="llama",
    framed=True,
    corpus=CORPUS,
    **options,
):
    """Saves a small tokenizer with added tokens of every kind."""
    is_byte_level = isinstance(decoder, decoders.ByteLevel)
    tokenizer = Tokenizer(models.BPE(unk_token=None if is_byte_level else "<unk>", **options))
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, pre_tokenizer, decoder
    alphabet = pre.ByteLevel.alphabet() if is_byte_level else []
    special = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=450, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)

    file = json.loads(tokenizer.to_str())
    vocab = file["model"]["vocab"]
    extra = [f"<0x{byte:02X}>" for byte in range(256)] if options.get("byte_fallback") else ["Helloab", "aaa"]
    for name in extra:  # No merge leads to these.
        vocab.setdefault(name, len(vocab))
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_tokens(
        [
            AddedToken("<l>", lstrip=True, normalized=False, special=True),
            AddedToken("<r>", rstrip=True, normalized=False),
            AddedToken("word", single_word=True, normalized=False),
            AddedToken("<n> x", normalized=True),
            AddedToken("<tool>", normalized=False),
            AddedToken("<tool>s", normalized=False),
        ]
    )
    if framed:
        frame = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), frame])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>", **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))


def byte_level(*steps, normalizer=None, config=None, use_regex=False, add_prefix_space=False, **options):
    last = pre.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)
    steps = {"normalizer": normalizer, "pre_tokenizer": pre.Sequence([*steps, last])}
    return {**steps, "decoder": decoders.ByteLevel(), "config": config or {}, **options}


def llama2(pre_tokenizer=None, config=None, **options):
    marks = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    return {
        "normalizer": None if pre_tokenizer else marks,
        "pre_tokenizer": pre_tokenizer,
        "decoder": decoders.Sequence(steps),
        "config": config or {},
        **{"byte_fallback": True, "fuse_unk": True, **options},
    }


LLAMA_CLASS = {"tokenizer_class": "LlamaTokenizer"}
STYLES = {
    "gpt2": byte_level(use_regex=True, framed=False),
    "prefix space": byte_level(use_regex=True, add_prefix_space=True),
    "single digits": byte_level(pre.Digits(individual_digits=True), use_regex=True),
    "runs of digits": byte_level(pre.Digits()),
    "llama3": byte_level(pre.Split(Regex(LLAMA3_PATTERN), "isolated"), ignore_merges=True),
    "empty matches": byte_level(pre.Split(Regex(r"\d*"), "isolated")),
    "replace": byte_level(normalizer=normalizers.Replace(Regex(" {2,}"), " ")),
    **{form: byte_level(normalizer=getattr(normalizers, form)()) for form in ("NFC", "NFD", "NFKC", "NFKD")},
    **{
        f"split {behavior} {invert}": byte_level(pre.Split(Regex(r"\s|\."), behavior, invert))
        for behavior in ("removed", "merged_with_previous", "merged_with_next", "contiguous")
        for invert in (False, True)
    },
    "llama2": llama2(),
    "fused unknowns": llama2(byte_fallback=False),
    "single unknowns": llama2(byte_fallback=False, fuse_unk=False),
    **{
        f"metaspace {scheme} {split}": llama2(pre.Metaspace(prepend_scheme=scheme, split=split))
        for scheme in ("always", "first", "never")
        for split in (False, True)
    },
    "tokens from the config": byte_level(
        config={
            "eos_token": {
                "__type": "AddedToken",
                "content": "<|im_start|>",
                "rstrip": True,
                "normalized": False,
            },
            "additional_special_tokens": ["<s"],
            "added_tokens_decoder": {"1": {"content": "<s>", "lstrip": True, "special": True}},
        }
    ),
}
# transformers would replace the steps of these with its class's own.
NAMING_A_CLASS = {
    "llama": llama2(config=LLAMA_CLASS),
    "llama, legacy": llama2(pre.Metaspace(prepend_scheme="first"), config={**LLAMA_CLASS, "legacy": True}),
    "llama, never a prefix": llama2(pre.Metaspace(prepend_scheme="never"), config=LLAMA_CLASS),
    "llama, flags off": llama2(config={**LLAMA_CLASS, "add_bos_token": False, "add_prefix_space": False}),
    "llama, flags on": llama2(config={**LLAMA_CLASS, "add_bos_token": True}, framed=False),
    "gpt2": byte_level(pre.Digits(True), use_regex=True, config={"tokenizer_class": "GPT2Tokenizer"}),
    "qwen2": byte_level(use_regex=True, config={"tokenizer_class": "Qwen2Tokenizer"}),
    "qwen2 model": byte_level(normalizer=normalizers.NFKC(), config=LLAMA_CLASS, model_type="qwen2"),
}


def without_doubled_bos(framed, ids):
    """Here Quire departs from its references. Each tokenizer that adds a BOS has it as id 1."""
    return framed[1:] if ids[:1] == [1] and framed[: len(ids) + 1] == [1, *ids] else framed


def assert_matches_transformers(driver, folder, texts, decodes=True):
    reference = AutoTokenizer.from_pretrained(folder)
    answer = driver(folder, texts=texts)
    assert answer.get("error") is None
    assert answer["names"] == reference.convert_ids_to_tokens(list(range(len(reference))))
    assert answer["end_token"] == reference.eos_token_id
    for text, result in zip(texts, answer["results"], strict=True):
        ids = reference.encode(text, add_special_tokens=False)
        assert result["ids"] == ids, ascii(text[:200])
        assert result["framed"] == without_doubled_bos(reference.encode(text), ids), ascii(text[:200])
        if decodes:
            assert result["text"] == reference.decode(ids), ascii(text[:200])
            assert result["plain_text"] == reference.decode(ids, skip_special_tokens=True), ascii(text[:200])


def assert_matches_tokenizers(driver, folder):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for text, result in zip(TEXTS, driver(folder, texts=TEXTS)["results"], strict=True):
        ids = reference.encode(text, add_special_tokens=False).ids
        assert result["ids"] == ids, ascii(text)
        assert result["framed"] == without_doubled_bos(reference.encode(text).ids, ids), ascii(text)
        assert result["text"] == reference.decode(ids, skip_special_tokens=False), ascii(text)


@pytest.mark.parametrize("style", STYLES)
def test_trained_tokenizer(driver, tmp_path, style):
    train(tmp_path, **STYLES[style])
    assert_matches_transformers(driver, tmp_path, TEXTS)


@pytest.mark.parametrize("style", NAMING_A_CLASS)
def test_a_class_does_not_replace_the_steps_of_the_file(driver, tmp_path, style):
    train(tmp_path, **NAMING_A_CLASS[style])
    assert_matches_tokenizers(driver, tmp_path)


def test_default_model(driver, default_tokenizer_folder):
    assert_matches_tokenizers(driver, default_tokenizer_folder)


def test_a_special_token_that_is_marked_as_normalized_is_found_without_a_space(driver, tmp_path):
    marked = {"2": {"content": "</s>", "special": True, "normalized": True}}
    train(tmp_path, **llama2(config={**LLAMA_CLASS, "added_tokens_decoder": marked}))
    plain, ended = driver(tmp_path, texts=["Hello", "Hello</s>"])["results"]
    assert ended["ids"] == [*plain["ids"], 2] and ended["text"] == "Hello</s>"


@pytest.mark.parametrize("style", ["llama3", "metaspace first False", "NFC"])
def test_long_words(driver, tmp_path, style):
    train(tmp_path, **STYLES[style])
    texts = [unit * 5000 + "x" for unit in ("a", " ", "\n ", "1", "漢", "\u0307\u0323")]
    assert_matches_transformers(driver, tmp_path, texts, decodes=False)


def train_sentencepiece(folder, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        vocab_size=330,
        hard_vocab_limit=False,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize(("kind", "prefix"), [("bpe", True), ("bpe", False), ("unigram", True)])
def test_sentencepiece_between_special_tokens(driver, tmp_path, kind, prefix):
    reference = train_sentencepiece(tmp_path, model_type=kind, add_dummy_prefix=prefix)
    special = {"<unk>": 0, "<s>": 1, "</s>": 2}
    answer = driver(tmp_path, texts=TEXTS)
    assert answer["end_token"] == 2
    for text, result in zip(TEXTS, answer["results"], strict=True):
        parts = re.split("(<unk>|<s>|</s>)", text)
        ids = [i for part in parts for i in ([special[part]] if part in special else reference.encode(part))]
        assert (result["ids"], result["framed"]) == (ids, without_doubled_bos([1, *ids], ids)), ascii(text)
        if len(parts) == 1:
            assert result["text"] == reference.decode(ids), ascii(text)


@pytest.mark.parametrize("is_older", [False, True])
def test_sentencepiece_follows_the_config(driver, tmp_path, is_older):
    reference = train_sentencepiece(tmp_path, model_type="bpe")
    end = len(reference)
    files = {"tokenizer_config.json": {"add_bos_token": False, "add_eos_token": True}}
    if is_older:
        files["added_tokens.json"] = {"<end>": end}
        files["special_tokens_map.json"] = {"eos_token": {"content": "<end>"}}
    else:
        added = {str(end): {"content": "<end>", "special": True}}
        files["tokenizer_config.json"] |= {"eos_token": "<end>", "added_tokens_decoder": added}
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    (result,) = driver(tmp_path, texts=["Hello<end>"])["results"]
    assert result["framed"] == [*reference.encode("Hello"), end, end]
    assert result["plain_text"] == "Hello"


@pytest.mark.parametrize("config", [{}, {"legacy": True}, {"add_prefix_space": False}])
def test_sentencepiece_under_llamas_class(driver, tmp_path, config):
    train_sentencepiece(tmp_path, model_type="bpe")
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps({**LLAMA_CLASS, "add_bos_token": True, **config})
    )
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    assert_matches_transformers(driver, tmp_path, TEXTS)


def test_llamas_class_adds_no_space_that_the_model_was_trained_without(driver, tmp_path):
    reference = train_sentencepiece(tmp_path, model_type="bpe", add_dummy_prefix=False)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({**LLAMA_CLASS, "legacy": True}))
    (result,) = driver(tmp_path, texts=["Hello</s>the"])["results"]
    assert result["ids"] == [*reference.encode("Hello"), 2, *reference.encode("the")]


def test_tokenizer_json_wins(driver, tmp_path):
    train_sentencepiece(tmp_path, model_type="bpe")
    train(tmp_path, **STYLES["llama2"])
    assert_matches_transformers(driver, tmp_path, TEXTS[:50])
