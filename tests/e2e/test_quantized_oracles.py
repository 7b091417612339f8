"""Quire's weights against those of each format's own library. docs/validation.md says how to install them."""

import pytest
import torch
from quantized_formats import FORMATS, read_matrix, save_matrix
from transformers.integrations import finegrained_fp8, mxfp4

SHAPE = (256, 384)


def both(folder, name, shape=SHAPE):
    """Random tensors, and what Quire makes of them."""
    torch.manual_seed(0)
    tensors, _ = FORMATS[name].make(shape)
    if name in ("gptq-old", "gptq-8"):
        # auto-round writes no zero point of 0, and does not wrap the -1 that stands for it, as AutoGPTQ does.
        tensors["qzeros"] &= ~0x11111111
    save_matrix(folder, FORMATS[name], tensors)
    return tensors, read_matrix(folder, shape)[0]


@pytest.mark.parametrize("name", ["fp8-tensor", "fp8-channel", "fp8-block"])
def test_fp8(tmp_path, name):
    tensors, ours = both(tmp_path, name)
    codes, scales, *_ = tensors.values()
    theirs = finegrained_fp8.Fp8Dequantize(None).convert({"weight$": codes, "weight_scale_inv": scales})
    assert torch.equal(ours, theirs["weight"])


def test_mxfp4(tmp_path):
    tensors, ours = both(tmp_path, "mxfp4", (3, *SHAPE))
    assert torch.equal(ours, mxfp4.convert_moe_packed_tensors(*tensors.values()).float().mT)


@pytest.mark.parametrize("name", [name for name in FORMATS if name.startswith("ct-")])
def test_compressed_tensors(tmp_path, name):
    library = pytest.importorskip("compressed_tensors")
    tensors, ours = both(tmp_path, name)
    config = FORMATS[name].config
    scheme = library.quantization.QuantizationScheme(**config["config_groups"]["group_0"])
    if tensors["weight_scale"].dtype == torch.bfloat16:
        tensors["weight_scale"] = tensors["weight_scale"].float()  # Or it would round each weight.
    compressor = library.compressors.BaseCompressor.get_value_from_registry(config["format"])
    theirs = compressor.decompress(tensors, scheme)["weight"]
    if name == "ct-nvfp4":  # It comes in bfloat16.
        assert torch.allclose(ours, theirs.float(), rtol=2**-8, atol=0)
    else:
        assert torch.equal(ours, theirs.float())


def test_awq(tmp_path):
    library = pytest.importorskip("auto_round.export.export_to_awq.utils")
    tensors, ours = both(tmp_path, "awq")
    theirs = library.dequantize_gemm(tensors["qweight"], tensors["qzeros"], tensors["scales"].float(), 4, 64)
    assert torch.equal(ours, theirs.T)


@pytest.mark.parametrize("name", ["gptq", "gptq-old", "gptq-8", "gptq-v2"])
def test_gptq(tmp_path, name):
    module = "qlinear_torch" if name == "gptq-v2" else "qlinear_torch_zp"
    library = pytest.importorskip(f"auto_round_extension.torch.{module}")
    tensors, ours = both(tmp_path, name)
    config = FORMATS[name].config
    layer = library.QuantLinear(config["bits"], config["group_size"], SHAPE[1], SHAPE[0], bias=False)
    layer.qweight, layer.qzeros, layer.scales = (
        tensors["qweight"],
        tensors["qzeros"],
        tensors["scales"].float(),
    )
    assert torch.equal(ours, layer(torch.eye(SHAPE[1])).T)


def test_modelopts_nvfp4(tmp_path):
    library = pytest.importorskip("modelopt.torch.quantization.qtensor")
    tensors, ours = both(tmp_path, "modelopt-nvfp4")
    theirs = library.NVFP4QTensor(SHAPE, torch.float32, tensors["weight"]).dequantize(
        scale=tensors["weight_scale"], double_scale=tensors["weight_scale_2"], block_sizes={-1: 16}
    )
    assert torch.equal(ours, theirs)
