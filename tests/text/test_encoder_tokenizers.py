"""WordPiece and Unigram, and the steps around them, against tokenizers and transformers."""

import json
import random
import shutil
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from test_tokenizers import COMMON, CORPUS, RARE, random_texts
from tokenizers import Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

HARD = [
    *(
        "İ",
        "ΟΔΟΣ",
        "ẞ",
        "ǅ",
        "Ünï",
        "naïve",
        "ｶﾞ",
        "がき",
        "Ａ\u0301",
        "한국어",
        "ไทยน้ำ",
        "हिन्दी",
        "عَرَبِيّ",
        "שָׁלוֹם",
    ),
    *(
        "\ufffd",
        "\ue000",
        "\u0378",
        "\xad",
        "\u200b",
        "\x0b",
        "🇩🇪",
        "👍🏽",
        "❤\ufe0f",
        "𠀀",
        "\U0002b820",
        "豈",
    ),
    *("…", "“", "—", "¿", "$", "^", "€", "、", "™", "½", "ﷺ", "##", "##ing", "don't", "\u0600", "\u20dd"),
    *("[CLS]", "[SEP]", "[sep]", "[MASK]", "[UNK]", "<mask>", "<pad>", " unaffable", " tokenization"),
]
TEXTS = [
    *random_texts(COMMON + RARE + HARD, 400, seed=3),
    *(unit * count for unit in ("a", "é", "z0", "!") for count in (3, 7, 50, 51, 100, 101)),
    *(unit * 5000 + "x" for unit in ("a", " ", "漢", "🦜", "\u0307\u0323")),
]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def copy_of(model, folder, names=("tokenizer.json",), model_type="bert", **config):
    source = Path(snapshot_download(model, allow_patterns=list(names)))
    for name in names:
        shutil.copy(source / name, folder)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def assert_matches(driver, folder, reference, texts=TEXTS, decodes=True):
    reference.no_padding()
    reference.no_truncation()
    answer = driver(folder, texts=texts, names=False)
    assert answer.get("error") is None
    for text, result in zip(texts, answer["results"], strict=True):
        ids = reference.encode(text, add_special_tokens=False).ids
        assert result["ids"] == ids, ascii(text[:200])
        framed = reference.encode(text).ids
        doubles_start = ids and framed != ids and framed[0] == ids[0]  # Only an InputEncoder does that.
        assert result["framed"] == (framed[1:] if doubles_start else framed)
        if decodes and not reference.id_to_token([*ids, 0][0]).startswith("##"):
            assert result["text"] == reference.decode(ids, skip_special_tokens=False), ascii(text[:200])


def assert_matches_auto_tokenizer(driver, folder, texts=TEXTS):
    assert_matches(driver, folder, AutoTokenizer.from_pretrained(folder).backend_tokenizer, texts)


def every_character():
    """Those of the planes in use, each inside a word, and then at random beside one another."""
    codes = [*range(0xD800), *range(0xF800, 0x20100), *range(0x20100, 0x31400, 15), *range(0xE0000, 0xE0200)]
    words = [f"a{chr(code)}b" for code in codes]
    rng = random.Random(1)
    words += ["".join(map(chr, rng.choices(range(0x20, 0x3100), k=4))) for _ in range(5000)]
    return [" ".join(words[i : i + 50]) for i in range(0, len(words), 50)]


def test_berts_steps_treat_every_character_alike(driver, tmp_path):
    copy_of(MINILM, tmp_path)
    assert_matches_auto_tokenizer(driver, tmp_path, TEXTS + every_character())


@pytest.mark.parametrize(
    "config",
    [
        {"do_lower_case": False},
        {"do_lower_case": False, "strip_accents": True},
        {"strip_accents": False, "tokenize_chinese_chars": False, "cls_token": "[unused0]"},
        {"do_lower_case": False, "tokenizer_class": "PreTrainedTokenizerFast"},
    ],
)
def test_berts_class_follows_the_config_and_not_the_file(driver, tmp_path, config):
    copy_of(MINILM, tmp_path, **config)
    assert_matches_auto_tokenizer(driver, tmp_path)


def test_vocab_txt_alone_however_it_was_saved(driver, tmp_path):
    copy_of(MINILM, tmp_path, ["vocab.txt"])
    reference = AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer
    file = tmp_path / "vocab.txt"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert_matches(driver, tmp_path, reference)


def test_xlm_robertas_vocabulary(driver, tmp_path):
    copy_of(MULTILINGUAL, tmp_path, tokenizer_class="PreTrainedTokenizerFast")
    reference = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert_matches(driver, tmp_path, reference, TEXTS + every_character()[::5])


def train_small(folder, kind, normalizer=None, pre_tokenizer=None, post_processor=None, **options):
    is_unigram = kind == "Unigram"
    tokenizer = Tokenizer(models.Unigram() if is_unigram else models.WordPiece(unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.post_processor = normalizer, post_processor
    tokenizer.pre_tokenizer = pre_tokenizer or pre.Metaspace()
    tokenizer.decoder = decoders.Metaspace() if is_unigram else decoders.WordPiece(cleanup=False)
    common = {"vocab_size": 150, "special_tokens": ["<s>", "<pad>", "</s>", "<unk>"], "show_progress": False}
    trainer = (
        trainers.UnigramTrainer(unk_token="<unk>", **common)
        if is_unigram
        else trainers.WordPieceTrainer(**common)
    )
    tokenizer.train_from_iterator(CORPUS[:150], trainer)
    file = json.loads(tokenizer.to_str())
    file["model"] |= options
    if is_unigram:
        # Sums of these are exact, and often equal.
        file["model"]["vocab"] = [[name, round(score)] for name, score in file["model"]["vocab"]]
        file["model"]["vocab"] += [[f"<0x{byte:02X}>", -30.5] for byte in range(0xF0)]
    (folder / "tokenizer.json").write_text(json.dumps(file))
    return Tokenizer.from_str(json.dumps(file))


ALBERT = [normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()]
SMALL = {
    "albert": {"kind": "Unigram", "normalizer": normalizers.Sequence(ALBERT)},
    "one word": {"kind": "Unigram", "pre_tokenizer": pre.Metaspace(split=False)},
    "byte fallback": {"kind": "Unigram", "byte_fallback": True},
    "strip": {"kind": "Unigram", "normalizer": normalizers.Strip()},
    "strip right": {"kind": "Unigram", "normalizer": normalizers.Strip(left=False)},
    "whitespace": {"kind": "WordPiece", "pre_tokenizer": pre.Whitespace(), "max_input_chars_per_word": 6},
    "unclean": {
        "kind": "WordPiece",
        "normalizer": normalizers.BertNormalizer(clean_text=False),
        "pre_tokenizer": pre.BertPreTokenizer(),
        "post_processor": processors.BertProcessing(("</s>", 2), ("<s>", 0)),
    },
    "no prefix": {
        "kind": "WordPiece",
        "pre_tokenizer": pre.WhitespaceSplit(),
        "post_processor": processors.RobertaProcessing(("</s>", 2), ("<s>", 0)),
        "continuing_subword_prefix": "",
    },
}


@pytest.mark.parametrize("style", SMALL)
def test_trained_tokenizer(driver, tmp_path, style):
    reference = train_small(tmp_path, **SMALL[style])
    assert_matches(driver, tmp_path, reference, decodes=style != "one word")


def test_xlm_robertas_class_splits_as_sentencepiece_does_whatever_the_file_says(driver, tmp_path):
    train_small(tmp_path, "Unigram", normalizers.Lowercase())
    (tmp_path / "config.json").write_text('{"model_type": "xlm-roberta"}')
    assert_matches_auto_tokenizer(driver, tmp_path)


@pytest.mark.parametrize(
    ("names", "space"), [(["tokenizer.json"], True), (["vocab.json", "merges.txt"], False)]
)
def test_robertas_class(driver, tmp_path, names, space):
    copy_of("FacebookAI/roberta-base", tmp_path, names, "roberta", add_prefix_space=space)
    assert_matches_auto_tokenizer(driver, tmp_path)
