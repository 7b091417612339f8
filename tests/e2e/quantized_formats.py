"""Random matrices in each quantized format, with the weights that they stand for.

A maker takes a shape [outputs, inputs] and gives the tensors by the ends of their names, and the weights.
test_quantized_oracles.py has the formats' own libraries read the same tensors.
"""

import dataclasses
import functools
import json
import shutil
import subprocess
from collections.abc import Callable

import safetensors.torch
import torch
from checkpoints import edit_config, editing_tensors
from serving import QUIRE

E4M3 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
WHOLE = 1 << 20  # As a group's size.
DEVIATION = 0.1  # About that of the weights.


def grid_of(shape, block):
    return (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))


def spread(grid, shape, block):
    """A value for each block, as one for each weight."""
    return grid.float()[..., torch.arange(shape[-2]) // block[0], :][..., torch.arange(shape[-1]) // block[1]]


def random_scales(shape, block, values, dtype):
    return ((0.5 + torch.rand(grid_of(shape, block))) * DEVIATION / values.float().std()).to(dtype)


def pack(codes, bits, dim=-1, dtype=torch.int32):
    """Runs of codes along `dim` become words, which they fill from the low end."""
    runs = codes.transpose(dim, -1).unflatten(-1, (-1, 8 * dtype.itemsize // bits))
    words = (runs << bits * torch.arange(runs.shape[-1])).sum(-1)
    return words.to(dtype).transpose(dim, -1).contiguous()


def eight_bits(shape, dtype, block, name="weight_scale", scale_dtype=torch.float32, squeeze=False):
    if dtype == E4M3:
        codes = (torch.randn(shape) * 100).clamp(-448, 448).to(E4M3)
    else:
        codes = torch.randint(-128, 128, shape, dtype=dtype)
    scales = random_scales(shape, block, codes, scale_dtype)
    tensors = {"weight": codes, name: scales.squeeze() if squeeze else scales}
    if block == (WHOLE, WHOLE):
        tensors["input_scale"] = torch.tensor(0.5)
    return tensors, codes.float() * spread(scales, shape, block)


def integers(shape, bits, group, symmetric, scale_dtype):
    block = (1, group)
    codes = torch.randint(1 << bits, shape)
    zeros = torch.randint(1 << bits, grid_of(shape, block))
    if symmetric:
        zeros.fill_(1 << bits - 1)
    values = codes - spread(zeros, shape, block)
    scales = random_scales(shape, block, values, scale_dtype)
    return codes, zeros, scales, values * spread(scales, shape, block)


def packed_integers(shape, bits, group, symmetric=True):
    codes, zeros, scales, weights = integers(shape, bits, group, symmetric, torch.bfloat16)
    tensors = {
        "weight_packed": pack(codes, bits),
        "weight_scale": scales,
        "weight_shape": torch.tensor(shape),
    }
    return tensors | ({} if symmetric else {"weight_zero_point": pack(zeros, bits, dim=0)}), weights


def awq(shape, group):
    def interleaved(codes):
        return pack(codes.T.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), 4)

    codes, zeros, scales, weights = integers(shape, 4, group, False, torch.float16)
    return {"qweight": interleaved(codes), "qzeros": interleaved(zeros), "scales": scales.T}, weights


def gptq(shape, bits, group, symmetric, version=1):
    codes, zeros, scales, weights = integers(shape, bits, group, symmetric, torch.float16)
    return {
        "qweight": pack(codes.T, bits, dim=0),
        "qzeros": pack((zeros.T - int(version == 1)) % (1 << bits), bits),
        "scales": scales.T,
        "g_idx": (torch.arange(shape[1]) // group).int(),
    }, weights


def nvfp4(shape, modelopt=False):
    codes = torch.randint(16, shape)
    scales = (torch.rand(grid_of(shape, (1, 16))) * 448).to(E4M3)
    factor = DEVIATION / 800 * (0.5 + torch.rand(()))
    packed = pack(codes, 4, dtype=torch.uint8)
    if modelopt:
        tensors = {"weight": packed, "weight_scale_2": factor, "input_scale": torch.tensor(0.5)}
    else:
        tensors = {"weight_packed": packed, "weight_global_scale": 1 / factor[None]}
        factor = 1 / tensors["weight_global_scale"]
    return tensors | {"weight_scale": scales}, E2M1[codes] * (spread(scales, shape, (1, 16)) * factor)


def mxfp4(shape):
    codes = torch.randint(16, shape)
    exponents = torch.randint(121, 124, grid_of(shape, (1, 32)), dtype=torch.uint8)
    packed = pack(codes, 4, dtype=torch.uint8)
    if len(shape) == 3:
        tensors = {"weight_blocks": packed.unflatten(-1, (-1, 16)), "weight_scales": exponents}
    else:
        tensors = {"weight_packed": packed, "weight_scale": exponents}
    return tensors, E2M1[codes] * spread(2 ** (exponents - 127.0), shape, (1, 32))


@dataclasses.dataclass
class Format:
    make: Callable
    config: dict
    file: str = "config.json"

    def write_config(self, folder):
        if self.file == "config.json":
            edit_config(folder, quantization_config=self.config)
        else:
            (folder / self.file).write_text(json.dumps(self.config))


def compressed(layout, *groups):
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "config_groups": {f"group_{i}": {"targets": ["Linear"], "weights": g} for i, g in enumerate(groups)},
        "ignore": ["lm_head", "re:.*mlp.gate$"],
        "sparsity_config": {},
        "transform_config": {},
    }


def rule(bits, kind, strategy, **more):
    return {"num_bits": bits, "type": kind, "strategy": strategy, **more}


def gptq_config(bits, group, symmetric, **more):
    return {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": symmetric, **more}


bind = functools.partial
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
FORMATS = {
    "fp8-tensor": Format(bind(eight_bits, dtype=E4M3, block=(WHOLE, WHOLE), squeeze=True), FP8),
    "fp8-channel": Format(bind(eight_bits, dtype=E4M3, block=(1, WHOLE)), {"quant_method": "fbgemm_fp8"}),
    "fp8-block": Format(
        bind(eight_bits, dtype=E4M3, block=(128, 128), name="weight_scale_inv"),
        FP8 | {"fmt": "e4m3", "weight_block_size": [128, 128], "modules_to_not_convert": ["lm_head"]},
    ),
    "ct-fp8-channel": Format(
        bind(eight_bits, dtype=E4M3, block=(1, WHOLE), scale_dtype=torch.bfloat16),
        compressed("float-quantized", rule(8, "float", "channel")),
    ),
    "ct-fp8-block": Format(
        bind(eight_bits, dtype=E4M3, block=(32, 64)),
        compressed("float-quantized", rule(8, "float", "block", block_structure=[32, 64])),
    ),
    "ct-w8a8": Format(
        bind(eight_bits, dtype=torch.int8, block=(1, WHOLE), scale_dtype=torch.bfloat16),
        compressed("int-quantized", rule(8, "int", "channel")),
    ),
    "ct-w4a16": Format(
        bind(packed_integers, bits=4, group=64),
        compressed("pack-quantized", rule(4, "int", "group", group_size=64, actorder="weight")),
    ),
    "ct-w4a16-asymmetric": Format(
        bind(packed_integers, bits=4, group=32, symmetric=False),
        compressed("pack-quantized", rule(4, "int", "group", group_size=32, symmetric=False)),
    ),
    "ct-w8a16": Format(
        bind(packed_integers, bits=8, group=WHOLE), compressed("pack-quantized", rule(8, "int", "channel"))
    ),
    "ct-nvfp4": Format(
        nvfp4, compressed("nvfp4-pack-quantized", rule(4, "float", "tensor_group", group_size=16))
    ),
    "ct-mxfp4": Format(mxfp4, compressed("mxfp4-pack-quantized", rule(4, "float", "group", group_size=32))),
    "awq": Format(
        bind(awq, group=64),
        {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm", "zero_point": True},
    ),
    "awq-old": Format(
        bind(awq, group=32), {"w_bit": 4, "q_group_size": 32, "version": "GEMM"}, "quant_config.json"
    ),
    "gptq": Format(bind(gptq, bits=4, group=128, symmetric=True), gptq_config(4, 128, True, desc_act=False)),
    "gptq-old": Format(
        bind(gptq, bits=4, group=WHOLE, symmetric=False),
        {"bits": 4, "group_size": -1, "desc_act": True, "sym": False},
        "quantize_config.json",
    ),
    "gptq-8": Format(bind(gptq, bits=8, group=64, symmetric=False), gptq_config(8, 64, False)),
    "gptq-v2": Format(
        bind(gptq, bits=4, group=32, symmetric=False, version=2),
        gptq_config(4, 32, False, checkpoint_format="gptq_v2"),
    ),
    "mxfp4": Format(mxfp4, {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}),
    "modelopt-fp8": Format(
        bind(eight_bits, dtype=E4M3, block=(WHOLE, WHOLE), squeeze=True),
        {"quantization": {"quant_algo": "FP8", "exclude_modules": ["lm_head"]}},
        "hf_quant_config.json",
    ),
    "modelopt-nvfp4": Format(
        bind(nvfp4, modelopt=True), {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head"]}
    ),
}


def named(name, tensors):
    """A maker's tensors under the names that go with the matrix or stack `name`."""
    module = name.removesuffix("weight")
    return {
        name + end.removeprefix("weight") if end.startswith("weight") else module + end: tensor.contiguous()
        for end, tensor in tensors.items()
    }


def save_matrix(folder, form, tensors):
    """A checkpoint that has only `m.weight`."""
    (folder / "config.json").write_text("{}")
    form.write_config(folder)
    safetensors.torch.save_file(named("m.weight", tensors), folder / "model.safetensors")


def read_matrix(folder, shape):
    """Quire's weights, or None, and its scheme or refusal."""
    command = [QUIRE.parent / "tests/checkpoint/matrix_driver", folder, "m.weight", *map(str, shape)]
    result = subprocess.run(command, capture_output=True, check=False)
    assert result.returncode in (0, 1)
    weights = torch.frombuffer(bytearray(result.stdout), dtype=torch.float32) if result.stdout else None
    return None if weights is None else weights.view(shape), result.stderr.decode()


def is_projection(name):
    return name.endswith(("_proj.weight", "_proj")) or "in_proj" in name


def quantize_checkpoint(plain, folder, form, chosen=is_projection):
    """Fills `folder` with `plain`, but random quantized matrices. `plain` gets their weights, in float32.

    `chosen` takes a name, and gives a truth value or another maker than the format's.
    """
    shutil.copytree(plain, folder)
    form.write_config(folder)
    with editing_tensors(plain) as expanded, editing_tensors(folder) as stored:
        for name in sorted(stored):
            if not (choice := chosen(name)):
                continue
            turn = (lambda stack: stack.mT) if form is FORMATS["mxfp4"] else (lambda same: same)
            tensors, weights = (form.make if choice is True else choice)(turn(stored.pop(name)).shape)
            stored.update(named(name, tensors))
            expanded[name] = turn(weights).contiguous()
    return folder
