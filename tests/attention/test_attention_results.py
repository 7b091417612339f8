"""The attention library against float64, through its Python package."""

import float64_attention
import numpy as np
import pytest
import quire_attention
from attention_cases import TYPES, assert_close, dense_case, fused_case, paged_case, random_heads
from placed_arrays import decoded, place

OPTIONS = ("scale", "mask", "alibi", "active", "int8")


def seeds(on_cpu, on_cuda):
    on_gpu = [pytest.param("cuda", seed, marks=pytest.mark.cuda) for seed in range(on_cuda)]
    return pytest.mark.parametrize(("device", "seed"), [("cpu", seed) for seed in range(on_cpu)] + on_gpu)


def check_paged(case, type_name, device, layouts=None):
    actual = quire_attention.paged_attention(**place(case, device, layouts)).read()
    expected = float64_attention.paged(**decoded(case))
    assert_close(actual, expected, type_name)
    assert not actual[~expected.any(axis=2)].any()


def check_fused(case, type_name, device, layouts=None):
    placed, case = place(case, device, layouts), decoded(case)
    out, key_cache, value_cache = float64_attention.fused(**case)
    assert_close(quire_attention.fused_attention(**placed).read(), out, type_name)
    assert_close(placed["key_cache"].read(), key_cache, type_name)
    np.testing.assert_array_equal(placed["value_cache"].read(), value_cache)
    for name in ("query", "key", "value"):
        np.testing.assert_array_equal(placed[name].read(), case[name])


def check_dense(case, device, layouts=None):
    actual = quire_attention.multi_head_attention(**place(case, device, layouts)).read()
    np.testing.assert_allclose(actual, float64_attention.dense(**case), atol=5e-3, rtol=0)


@seeds(120, 12)
def test_paged_attention_of_random_shapes(device, seed):
    random = np.random.default_rng(seed)
    shape = random_heads(random, seed)
    lengths = [
        random.integers(1, 700 if device == "cpu" else 90),
        *random.integers(0, 40, random.integers(4)),
    ]
    options = [name for name in OPTIONS if seed % 4 != 1 and random.random() < 0.5]
    case = paged_case(random, lengths, **shape, options=options)
    check_paged(case, shape["type_name"], device, random if seed % 5 < 2 else None)


@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize("options", [[], *([name] for name in OPTIONS), OPTIONS], ids="+".join)
def test_each_option_of_paged_attention(device, type_name, options):
    case = paged_case(np.random.default_rng(1), [37, 0, 16, 1], type_name, 2, 1, 32, options=options)
    check_paged(case, type_name, device)


def test_a_thousand_rows(device):
    random = np.random.default_rng(0)
    lengths = random.integers(0, 40, 1000)
    case = paged_case(random, lengths, "float16", 2, 1, 8, options=["active"])
    if device == "cuda":  # A simulator is slow.
        case["active"][20:-20] = 0
    check_paged(case, "float16", device)


@pytest.mark.parametrize("options", [[], ["mask", "alibi", "int8"]], ids="+".join)
def test_a_context_that_is_split(device, options):
    case = paged_case(np.random.default_rng(0), [2500, 3], "float16", 2, 1, 16, options=options)
    check_paged(case, "float16", device)


@pytest.mark.parametrize("lowest", [np.float32("-inf"), np.finfo("float32").min, np.finfo("float16").min])
def test_a_wholly_masked_row_gives_zeros(device, lowest):
    case = paged_case(np.random.default_rng(0), [20, 20], "float16")
    case["mask"] = np.zeros((2, 1, 1, 20), lowest.dtype)
    case["mask"][0] = lowest
    out = quire_attention.paged_attention(**place(case, device)).read()
    assert not out[0].any() and out[1].all()


def test_the_largest_mask_value_picks_its_key(device):
    case = paged_case(np.random.default_rng(0), [20])
    case["mask"] = np.zeros((1, 1, 1, 20), np.float32)
    case["mask"][..., 3] = np.finfo("float32").max
    check_paged(case, "float32", device)


def test_large_bfloat16_scores_are_as_exact_as_their_output(device):
    case = fused_case(np.random.default_rng(0), [(0, 40)], "bfloat16", head_size=64, rotary_size=0, scale=2.9)
    out = quire_attention.fused_attention(**place(case, device)).read()
    np.testing.assert_allclose(out, float64_attention.fused(**decoded(case))[0], atol=2**-8, rtol=2**-8)


@seeds(90, 9)
def test_fused_attention_of_random_shapes(device, seed):
    random = np.random.default_rng(seed)
    shape = random_heads(random, seed)
    held, new = (400, 70) if device == "cpu" else (60, 20)
    steps = [(random.choice([0, random.integers(held)]), random.integers(1, new))]
    steps += [(random.integers(held), random.choice([0, 1, 1, 5])) for _ in range(random.integers(4))]
    random.shuffle(steps)
    options = {
        "rotary_size": 2 * random.integers(shape["head_size"] // 2 + 1),
        "window": random.integers(1, held),
    }
    options = {name: value for name, value in (options | {"scale": -0.05}).items() if random.random() < 0.4}
    case = fused_case(random, steps, **shape, **options)
    check_fused(case, shape["type_name"], device, random if seed % 5 < 2 else None)


@pytest.mark.parametrize("options", [{}, {"window": 1}, {"window": 270}], ids=str)
def test_a_long_prompt(options):
    check_fused(fused_case(np.random.default_rng(0), [(0, 1000), (700, 1)], **options), "float32", "cpu")


def test_paged_attention_reads_the_cache_that_fused_attention_wrote(device):
    case = fused_case(np.random.default_rng(0), [(0, 19), (30, 2)], "float16", head_size=32, rotary_size=0)
    placed = place(case, device)
    last_rows = case["query_starts"][1:] - 1
    expected = quire_attention.fused_attention(**placed).read()[last_rows]
    pages = {name: placed[name] for name in ("key_cache", "value_cache", "block_tables", "context_lens")}
    actual = quire_attention.paged_attention(**place({"query": case["query"][last_rows]}, device), **pages)
    assert_close(actual.read(), expected, "float16")


def test_the_worked_example_of_multi_head_attention(device):
    q = [[1, 0, 2, 3], [4, 5, 6, 7]]
    k = [[1, 2, 3, 4], [5, 6, 7, 8]]
    v = [[0.5, 1, 1.5, 2], [2.5, 3, 3.5, 4]]
    case = dict(zip("qkv", np.array([q, k, v], np.float32), strict=True))
    out = quire_attention.multi_head_attention(**place(case, device), heads=2).read()
    np.testing.assert_allclose(out, [[2.39, 2.89, 3.50, 4.00], [2.50, 3.00, 3.50, 4.00]], atol=0.005)


@seeds(40, 4)
def test_multi_head_attention_of_random_shapes(device, seed):
    random = np.random.default_rng(seed)
    d_model = int(random.integers(2, 1025 if device == "cpu" else 100))
    heads = random.choice([each for each in range(1, min(d_model, 32) + 1) if d_model % each == 0])
    tokens = random.integers(1, 300 if device == "cpu" else 50)
    check_dense(dense_case(random, tokens, d_model, heads), device, random if seed % 2 else None)


@pytest.mark.parametrize("shape", [(1, 2, 1), (1, 2, 2), (5, 1024, 1), (2, 1024, 1024)], ids=str)
def test_multi_head_attention_at_its_extremes(device, shape):
    check_dense(dense_case(np.random.default_rng(0), *shape), device)


@pytest.mark.parametrize("tokens", [4, 32])
@pytest.mark.parametrize("heads", [1, 4])
def test_multi_head_attention_whose_products_all_have_one_sign(device, tokens, heads):
    random = np.random.default_rng(0)
    case = dense_case(random, tokens, 1024, heads)
    case |= {name: random.uniform(5, 10, (tokens, 1024)).astype(np.float32) for name in "qk"}
    check_dense(case, device)


@pytest.mark.parametrize("shape", [(1000, 1024, 1), (1000, 2, 2)], ids=str)
def test_multi_head_attention_of_a_thousand_rows(shape):
    check_dense(dense_case(np.random.default_rng(0), *shape), "cpu")


def test_no_tokens_and_no_blocks(device):
    case = paged_case(np.random.default_rng(0), [0, 0])
    case |= {name: case[name][:0] for name in ("key_cache", "value_cache")}
    case["block_tables"] = case["block_tables"][:, :0]
    assert not quire_attention.paged_attention(**place(case, device)).read().any()
    case |= {name: case[name][:0] for name in ("query", "block_tables", "context_lens")}
    assert quire_attention.paged_attention(**place(case, device)).shape == (0, 4, 8)
