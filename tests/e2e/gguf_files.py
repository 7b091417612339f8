"""Writes GGUF files with the gguf package, and makes random rows in each of its types."""

import dataclasses

import gguf
import numpy
from tokenizers.pre_tokenizers import ByteLevel

MXFP4 = 39  # Newer than the pinned package.
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)

# Where a block has its float16 scale and minimum, and the ratio of the two that centres its weights.
FACTORS = {
    "Q8_0": (0,),
    "Q4_0": (0,),
    "Q4_1": (0, 2, -7.5),
    "Q5_0": (0,),
    "Q5_1": (0, 2, -15.5),
    "Q2_K": (80, 82, 1.5),
    "Q3_K": (108,),
    "Q4_K": (0, 2, 7.5),
    "Q5_K": (0, 2, 15.5),
    "Q6_K": (208,),
    "IQ4_NL": (0,),
    "IQ4_XS": (0,),
}
QUANTIZED_TYPES = [*FACTORS, "MXFP4"]


@dataclasses.dataclass
class Stored:
    type: int
    shape: tuple
    data: numpy.ndarray
    values: numpy.ndarray = None  # What the gguf package makes of the data.


def plain(values, name="F32"):
    kind = gguf.GGMLQuantizationType[name]
    data = gguf.quantize(numpy.asarray(values, numpy.float32), kind)
    return Stored(kind, numpy.shape(values), data, gguf.dequantize(data, kind))


def block_weights(name):
    return 32 if name == "MXFP4" else gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]][0]


def mxfp4_tensor(shape, blocks):
    magnitudes = numpy.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], numpy.float32)
    codes = numpy.hstack([blocks[:, 1:] & 15, blocks[:, 1:] >> 4])
    values = numpy.ldexp(numpy.hstack([magnitudes, -magnitudes])[codes], blocks[:, :1].astype(int) - 127)
    return Stored(MXFP4, shape, blocks, values.reshape(shape))


def random_tensor(name, shape, generator, deviation=0.07):
    """Any bits, but for scales that give the weights about this standard deviation."""
    if name not in QUANTIZED_TYPES:
        return plain(generator.normal(0, deviation, shape), name)
    count = numpy.prod(shape) // block_weights(name)
    if name == "MXFP4":
        blocks = generator.integers(0, 256, (count, 17), numpy.uint8)
        blocks[:, 0] = generator.integers(-2, 0, count) + 127 + round(numpy.log2(deviation))
        return mxfp4_tensor(shape, blocks)
    kind = gguf.GGMLQuantizationType[name]
    blocks = generator.integers(0, 256, (count, gguf.GGML_QUANT_SIZES[kind][1]), numpy.uint8)
    scale_at, *minimum = FACTORS[name]

    def scaled(scales):
        blocks[:, scale_at : scale_at + 2] = scales.astype(numpy.float16).view(numpy.uint8)
        if minimum:
            minimums = (scales * minimum[1]).astype(numpy.float16)
            blocks[:, minimum[0] : minimum[0] + 2] = minimums.view(numpy.uint8)
        return gguf.dequantize(blocks, kind).reshape(shape)

    scales = generator.uniform(0.5, 1, (count, 1)) * generator.choice([-1, 1], (count, 1))
    return Stored(kind, shape, blocks, scaled(scales * deviation / scaled(scales).std()))


def byte_vocabulary(size):
    """A token for each byte, one that ends a turn, and padding."""
    tokens = [*sorted(ByteLevel.alphabet()), "<|im_end|>"]
    padding = range(len(tokens), size)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": tokens + [f"[PAD{token}]" for token in padding],
        "tokenizer.ggml.token_type": [NORMAL] * 256 + [CONTROL] + [UNUSED] * len(padding),
    }


def write_gguf(path, architecture, metadata, tensors=None, **options):
    """A key that starts with a dot follows the architecture's name, and one that is None is left out."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in metadata.items():
        if value is not None:
            name = architecture + key if key.startswith(".") else key
            writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in (tensors or {}).items():
        writer.add_tensor(
            name, numpy.frombuffer(tensor.data.tobytes(), numpy.int8), tensor.shape, tensor.type
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def tiny_llama(kind="Q8_0", width=32):
    """The metadata and the tensors of a model of one layer."""
    metadata = byte_vocabulary(260) | {
        ".block_count": 1,
        ".context_length": 256,
        ".embedding_length": width,
        ".feed_forward_length": width,
        ".attention.head_count": 2,
        ".attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.chat_template": "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}",
    }
    generator = numpy.random.default_rng(0)
    tensors = {"token_embd.weight": random_tensor(kind, (260, width), generator)}
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        tensors[f"{name}.weight"] = plain(numpy.ones(width))
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        tensors[f"blk.0.{name}.weight"] = random_tensor(kind, (width, width), generator, 0.3)
    return metadata, tensors
