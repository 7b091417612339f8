"""One matrix in each quantized format: its weights, its scheme, and what is refused."""

import copy
import dataclasses

import pytest
import torch
from quantized_formats import E4M3, FORMATS, gptq, packed_integers, read_matrix, rule, save_matrix

SHAPE = (160, 192)  # The last block of FP8 is short both ways, and so is the last group of GPTQ.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def shape_for(name, shape=SHAPE):
    return (3, *shape) if name == "mxfp4" else shape


@pytest.mark.parametrize(
    ("name", "shape"),
    [(name, shape_for(name)) for name in FORMATS]
    + [("fp8-block", (3, *SHAPE)), ("fp8-block", (5, 77)), ("ct-nvfp4", (3, 80)), ("awq", (8, 72))],
)
def test_the_weights_are_those_of_the_file(tmp_path, name, shape):
    tensors, weights = FORMATS[name].make(shape)
    save_matrix(tmp_path, FORMATS[name], tensors)
    ours, scheme = read_matrix(tmp_path, shape)
    assert ours is not None, scheme
    assert torch.equal(ours, weights)


def changed(name, change):
    """The format, with changes to its config or to the weights of its first group."""
    config = copy.deepcopy(FORMATS[name].config)
    for key, value in change.items():
        if key == "weights":
            config["config_groups"]["group_0"]["weights"].update(value)
        else:
            config[key] = value
    return dataclasses.replace(FORMATS[name], config=config)


def test_shapes_choose_among_a_configs_rules(tmp_path):
    groups = {
        "a": {"weights": rule(4, "int", "group", group_size=64)},
        "b": {"weights": rule(4, "int", "group", group_size=64, symmetric=False)},
        "c": {"weights": rule(8, "int", "group", group_size=32)},
    }
    several = changed("ct-w4a16", {"config_groups": groups})
    dynamic = changed("gptq", {"dynamic": {"+:.*m": {"bits": 8, "group_size": 32}, "-:lm_head": {}}})
    schemes = set()
    for form, (tensors, weights) in [
        (several, packed_integers(SHAPE, 4, 64)),
        (several, packed_integers(SHAPE, 4, 64, symmetric=False)),
        (several, packed_integers(SHAPE, 8, 32)),
        (dynamic, gptq(SHAPE, 8, 32, symmetric=True)),
        (dynamic, gptq(SHAPE, 4, 128, symmetric=True)),
    ]:
        save_matrix(tmp_path, form, tensors)
        ours, scheme = read_matrix(tmp_path, SHAPE)
        assert torch.equal(ours, weights)
        schemes.add(scheme)
    assert len(schemes) == 5


def refusal(folder, form, tensors, shape=SHAPE):
    save_matrix(folder, form, tensors)
    weights, line = read_matrix(folder, shape)
    assert weights is None
    assert "\n" not in line
    return line


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("gptq", {"desc_act": True}, "quantization_config.desc_act is true"),
        ("gptq", {"dynamic": {"m": {"desc_act": True}}}, "dynamic.m.desc_act"),
        ("gptq", {"bits": 3}, "bits is 3"),
        ("gptq", {"bits": 8}, "m.scales belongs to int4 weights"),
        ("gptq", {"group_size": 16}, "group_size is 16, but must be a multiple of 32"),
        ("gptq", {"group_size": 64}, "m.scales has shape [2, 160]"),
        ("gptq", {"dynamic": {"m": {"group_size": 96}}}, "fits more than one group size"),
        ("gptq", {"checkpoint_format": "marlin"}, "checkpoint_format"),
        ("gptq", {"checkpoint_format": "gptq_v2"}, "m.qzeros holds the zero point 7"),
        ("gptq-8", {"sym": True}, "m.qzeros holds the zero point"),
        ("awq", {"version": "gemv"}, 'version is "gemv"'),
        ("awq-old", {"w_bit": 8}, "quant_config.json: w_bit is 8"),
        ("awq", {"quant_method": "bitsandbytes"}, 'quant_method is "bitsandbytes"'),
        ("awq", {"modules_to_not_convert": ["m"]}, "m.qweight is quantized, but config.json lists"),
        ("fp8-block", {"fmt": "e5m2"}, 'fmt is "e5m2"'),
        ("fp8-block", {"weight_block_size": [64, 128]}, "m.weight_scale_inv has shape [2, 2]"),
        ("ct-w4a16", {"weights": {"actorder": "group"}}, 'actorder is "group"'),
        ("ct-w4a16", {"weights": {"num_bits": 6}}, "num_bits is 6"),
        ("ct-w4a16", {"weights": {"symmetric": False}}, "m.weight_zero_point is missing"),
        ("ct-w4a16-asymmetric", {"weights": {"symmetric": True}}, "m.weight_zero_point holds"),
        ("ct-w4a16", {"format": "marlin-24"}, 'format is "marlin-24"'),
        ("ct-w8a8", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity_config.format"),
        ("ct-w4a16", {"transform_config": {"config_groups": {"u": {}}}}, "transform_config"),
        ("modelopt-nvfp4", {"quant_algo": "NVFP4_AWQ"}, 'quant_algo is "NVFP4_AWQ"'),
    ],
)
def test_a_config_that_is_unsupported_or_wrong_is_refused(tmp_path, name, change, words):
    assert words in refusal(tmp_path, changed(name, change), FORMATS[name].make(SHAPE)[0])


@pytest.mark.parametrize(
    ("name", "tensor", "value"),
    [
        ("fp8-block", "weight", float("nan")),
        ("fp8-block", "weight_scale_inv", float("inf")),
        ("awq", "scales", float("nan")),
        ("gptq", "g_idx", 0),
        ("mxfp4", "weight_scales", 255),
        ("ct-nvfp4", "weight_scale", float("nan")),
        ("ct-nvfp4", "weight_scale", -1),
        ("ct-nvfp4", "weight_global_scale", 0),
        ("ct-w4a16", "weight_shape", 1 << 40),
    ],
)
def test_a_value_that_cannot_be_is_refused(tmp_path, name, tensor, value):
    tensors, _ = FORMATS[name].make(shape_for(name))
    stored = tensors[tensor]
    wide = (stored.float() if stored.dtype == E4M3 else stored).contiguous()
    wide.view(-1)[-1] = value
    tensors[tensor] = wide.to(stored.dtype)
    line = refusal(tmp_path, FORMATS[name], tensors, shape_for(name))
    assert f"tensor m.{'weight_packed' if tensor == 'weight_shape' else tensor} " in line


@pytest.mark.parametrize(
    "name", ["fp8-block", "ct-w4a16-asymmetric", "ct-nvfp4", "awq", "gptq-8", "mxfp4", "modelopt-nvfp4"]
)
def test_each_tensor_is_named_if_it_is_missing_or_misshapen(tmp_path, name):
    form, shape = FORMATS[name], shape_for(name)
    tensors, _ = form.make(shape)
    tensors.pop("input_scale", None)
    for end, tensor in tensors.items():
        doubled = torch.cat([torch.atleast_1d(tensor)] * 2)
        assert "tensor m." in refusal(tmp_path, form, tensors | {end: doubled}, shape)
        assert "tensor m." in refusal(tmp_path, form, tensors | {end: tensor.double()}, shape)
        if end != "g_idx":
            rest = {other: tensors[other] for other in tensors if other != end}
            assert refusal(tmp_path, form, rest, shape).endswith(" is missing")
    assert "but config.json implies" in refusal(tmp_path, form, tensors, shape_for(name, (160, 256)))

    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-1])
    assert 'are missing, from tensor "m.' in read_matrix(tmp_path, shape)[1]
