"""Models that embed or classify, against transformers and sentence-transformers' arithmetic."""

import json

import pytest
import safetensors.torch
import torch
import transformers
from byte_tokenizer import save_byte_tokenizer
from checkpoints import SHAPE, VOCAB_SIZE, edit_config, editing_tensors, randomize_vectors
from program import SMALL_MACHINE, failure
from serving import serve
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM
from transformers import AutoModelForSequenceClassification as AutoClassifier

ENCODER = {
    "hidden_size": 72,
    "num_attention_heads": 3,
    "intermediate_size": 100,
    "max_position_embeddings": 140,
}
PAD = 1


def save(folder, auto, model_type, **config):
    torch.manual_seed(0)
    shape = SHAPE | (ENCODER if "bert" in model_type else {}) | {"pad_token_id": PAD}
    if "bert" in model_type:
        del shape["num_key_value_heads"]
    model = auto.from_config(transformers.AutoConfig.for_model(model_type, **shape | config)).eval()
    randomize_vectors(model)
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.weight.data.uniform_(0.5, 1.5)
    model.save_pretrained(folder)
    save_byte_tokenizer(folder)
    return model


def save_modules(folder, *modules):
    """Each is a kind and its config."""
    chain = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (kind, config) in enumerate(modules, 1):
        chain.append({"path": f"{index}_{kind}", "type": f"sentence_transformers.base.modules.{kind}"})
        (folder / chain[-1]["path"]).mkdir()
        (folder / chain[-1]["path"] / "config.json").write_text(json.dumps(config))
    (folder / "modules.json").write_text(json.dumps(chain))


def random_inputs():
    """One has padding tokens within it and at its end."""
    torch.manual_seed(1)
    inputs = [torch.randint(2, VOCAB_SIZE, (length,)).tolist() for length in (1, 9, 70, 138)]
    inputs[1][3] = inputs[1][-1] = PAD
    return inputs


def expect(folder, path, reference, *flags, **fields):
    """`reference` takes a batch of one input."""
    inputs = random_inputs()
    with serve(folder, *SMALL_MACHINE, *flags) as server:
        rows = server.post(path, input=inputs, add_special_tokens=False, **fields)["data"]
    for tokens, row in zip(inputs, rows, strict=True):
        with torch.no_grad():
            wanted = reference(torch.tensor([tokens])).flatten().tolist()
        assert row["probs" if path == "/classify" else "embedding"] == pytest.approx(wanted, abs=2e-5)


def unit(vector):
    return torch.nn.functional.normalize(vector, dim=-1)


@pytest.mark.parametrize(
    ("model_type", "activation", "pooling", "pool"),
    [
        ("bert", "gelu", {"pooling_mode_cls_token": True}, lambda states: states[0]),
        ("bert", "relu", {"pooling_mode": "max"}, lambda states: states.max(0).values),
        ("roberta", "gelu_new", {"pooling_mode": ["lasttoken"]}, lambda states: states[-1]),
        ("xlm-roberta", "gelu", {}, lambda states: states.mean(0)),
    ],
)
def test_an_encoder_pools_as_its_files_say(tmp_path, model_type, activation, pooling, pool):
    model = save(tmp_path, AutoModel, model_type, hidden_act=activation)
    save_modules(tmp_path, ("Pooling", pooling))
    expect(tmp_path, "/v1/embeddings", lambda ids: pool(model(ids).last_hidden_state[0]))


def test_dense_layers_follow_the_pooling(tmp_path):
    model = save(tmp_path, AutoModel, "bert")
    first, second = torch.nn.Linear(72, 72), torch.nn.Linear(72, 19, bias=False)
    identity = "torch.nn.modules.linear.Identity"
    save_modules(
        tmp_path,
        ("Pooling", {"pooling_mode": "mean"}),
        ("Dense", {"out_features": 72}),
        ("Dense", {"out_features": 19, "bias": False, "activation_function": identity}),
        ("Normalize", {}),
    )
    safetensors.torch.save_file(first.state_dict(prefix="linear."), tmp_path / "2_Dense/model.safetensors")
    torch.save(second.state_dict(prefix="linear."), tmp_path / "3_Dense/pytorch_model.bin")
    expect(tmp_path, "/v1/embeddings", lambda ids: unit(second(first(model(ids)[0].mean(1)).tanh())))


def test_a_masked_language_model_in_tensorflows_names_embeds_by_its_mean(tmp_path):
    model = save(tmp_path, AutoModelForMaskedLM, "bert")
    with editing_tensors(tmp_path) as tensors:
        for name in list(tensors):
            old = name.replace("LayerNorm.weight", "LayerNorm.gamma").replace(
                "LayerNorm.bias", "LayerNorm.beta"
            )
            tensors[old] = tensors.pop(name)
    expect(tmp_path, "/v1/embeddings", lambda ids: unit(model.bert(ids)[0].mean(1)))


@pytest.mark.parametrize(
    ("model_type", "config", "activation"),
    [
        ("bert", {"num_labels": 3}, lambda logits: logits.softmax(-1)),
        ("xlm-roberta", {"num_labels": 1}, torch.sigmoid),
        ("qwen3", {"num_labels": 2, "problem_type": "multi_label_classification"}, torch.sigmoid),
    ],
)
def test_a_classifier_matches_transformers(tmp_path, model_type, config, activation):
    model = save(tmp_path, AutoClassifier, model_type, **config)
    expect(tmp_path, "/classify", lambda ids: activation(model(ids).logits))


def test_qwen3_embedding_takes_its_last_token_over_several_steps(tmp_path):
    """As published, it has no prefix before its tensors, though its config names a language model."""
    model = save(tmp_path, AutoModel, "qwen3", tie_word_embeddings=True)
    edit_config(tmp_path, architectures=["Qwen3ForCausalLM"])
    save_modules(tmp_path, ("Pooling", {"pooling_mode_lasttoken": True}), ("Normalize", {}))
    small_steps = ["--max-num-batched-tokens", 50]
    expect(
        tmp_path, "/v1/embeddings", lambda ids: unit(model(ids)[0][0, -1, :32]), *small_steps, dimensions=32
    )


@pytest.mark.parametrize("tied", [False, True])
def test_qwen3_reranker_compares_two_answers(tmp_path, tied):
    model = save(tmp_path, AutoModelForCausalLM, "qwen3", tie_word_embeddings=tied)
    save_modules(tmp_path, ("LogitScore", {"true_token_id": 7, "false_token_id": 300}))
    (tmp_path / "chat_template.jinja").write_text(
        "{% for m in messages if m.role in ('query', 'document') %}{{ m.content }};{% endfor %}"
    )
    expect(tmp_path, "/classify", lambda ids: model(ids).logits[0, -1, [7, 300]].softmax(0)[0])


@pytest.mark.parametrize(
    ("model_type", "modules", "config", "message"),
    [
        ("qwen3", [("Pooling", {})], {}, "a decoder's must be lasttoken"),
        ("bert", [("Pooling", {"pooling_mode": ["cls", "mean"]})], {}, "must be one of cls, mean"),
        ("bert", [("Pooling", {}), ("LayerNorm", {})], {}, '"LayerNorm" module is not supported'),
        ("bert", [("Pooling", {}), ("Dense", {"use_residual": True})], {}, "use_residual"),
        ("bert", [], {"position_embedding_type": "rotary"}, "only absolute positions"),
        ("bert", [], {"architectures": ["BertForTokenClassification"]}, "BertForSequenceClassification are"),
        ("qwen3", [], {"architectures": ["Qwen3Model"], "auto_map": {"AutoModel": "a.B"}}, "code of its own"),
    ],
)
def test_what_would_give_other_vectors_is_refused(tmp_path, model_type, modules, config, message):
    (tmp_path / "config.json").write_text(json.dumps(SHAPE | {"model_type": model_type} | config))
    save_modules(tmp_path, *modules)
    assert message in failure("serve", tmp_path, "--load-format", "dummy", *SMALL_MACHINE)


@pytest.mark.parametrize(
    "settings",
    [
        {"config_args": {"num_hidden_layers": 1}},
        {"query_length": 32},
        {"document_length": 180},
        {"processing_kwargs": {"common": {"add_special_tokens": False}}},
    ],
)
def test_a_transformers_setting_that_would_give_other_vectors_is_refused(tmp_path, settings):
    save(tmp_path, AutoModel, "bert")
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps(settings))
    assert f"sentence_bert_config.json: {next(iter(settings))}" in failure("serve", tmp_path, *SMALL_MACHINE)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("xlm-roberta", {"max_seq_length": 20}),
        ("bert", {"max_seq_length": 50, "tokenizer_args": {"model_max_length": 20}}),
        ("bert", {"max_seq_length": 50, "processing_kwargs": {"text": {"max_length": 20}}}),
    ],
)
def test_a_text_is_cut_where_the_files_say(tmp_path, name, settings):
    save(tmp_path, AutoModel, "bert")
    settings["tokenizer_args"] = settings.get("tokenizer_args", {}) | {"truncation_side": "left"}
    (tmp_path / f"sentence_{name}_config.json").write_text(json.dumps(settings))
    with serve(tmp_path, *SMALL_MACHINE) as server:
        reply = server.post("/v1/embeddings", input=[first * 9 + "z" * 30 for first in "ab"], truncate=True)
    assert reply["usage"]["prompt_tokens"] == 2 * 20
    assert reply["data"][0]["embedding"] == reply["data"][1]["embedding"]


TEXTS = ["query: Wie hoch ist der Turm? 塔はどれくらい高いですか", "The tower is 330 metres tall. " * 20]


@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"])
def test_a_trained_embedder_matches_transformers(name):
    with serve(name, *SMALL_MACHINE) as server:
        rows = server.post("/v1/embeddings", input=TEXTS)["data"]
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    for text, row in zip(TEXTS, rows, strict=True):
        wanted = unit(model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0))
        assert row["embedding"] == pytest.approx(wanted.tolist(), abs=1e-5)


def test_a_trained_reranker_matches_transformers():
    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "How tall is the tower?"
    with serve(name, *SMALL_MACHINE) as server:
        rows = server.post("/score", text_1=query, text_2=TEXTS)["data"]
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), AutoClassifier.from_pretrained(name)
    wanted = [model(**tokenizer(query, text, return_tensors="pt")).logits.item() for text in TEXTS]
    assert [row["score"] for row in rows] == pytest.approx(wanted, abs=1e-4)
