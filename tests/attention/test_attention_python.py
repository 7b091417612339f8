"""What the Python package adds to the C API: kinds of array, threads and forks."""

import concurrent.futures
import multiprocessing
import subprocess
import sys
import weakref

import float64_attention
import numpy as np
import pytest
import quire_attention
import torch
from attention_cases import assert_close, fused_case, paged_case
from serving import QUIRE, ROOT


def case_of(seed):
    return paged_case(np.random.default_rng(seed), [600, 40 * seed + 1], heads=8, head_size=32)


def test_the_result_is_of_the_querys_kind():
    case = case_of(0)
    from_numpy = quire_attention.paged_attention(**case)
    from_torch = quire_attention.paged_attention(**case | {"query": torch.from_numpy(case["query"])})
    assert type(from_numpy) is np.ndarray and from_numpy.dtype == np.float32
    assert type(from_torch) is torch.Tensor and torch.equal(from_torch, torch.from_numpy(from_numpy))
    out = np.empty_like(from_numpy)
    assert quire_attention.paged_attention(**case, out=out) is out and np.array_equal(out, from_numpy)


def test_interleaved_caches_are_written_in_place():
    case = fused_case(np.random.default_rng(0), [(3, 20)])
    expected, *caches = float64_attention.fused(**case)
    both = torch.from_numpy(np.stack([case["key_cache"], case["value_cache"]], axis=2))
    out = quire_attention.fused_attention(**case | {"key_cache": both[:, :, 0], "value_cache": both[:, :, 1]})
    assert_close(out, expected, "float32")
    assert_close(both.numpy(), np.stack(caches, axis=2), "float32")


def test_a_broadcast_mask_is_taken():
    case = case_of(0)
    case["mask"] = np.broadcast_to(np.linspace(-3, 3, 600, dtype=np.float32), (2, 8, 1, 600))
    assert_close(quire_attention.paged_attention(**case), float64_attention.paged(**case), "float32")


def test_a_tensor_that_needs_gradients_is_named():
    with pytest.raises(ValueError, match="^alibi_slopes .*detach"):
        quire_attention.paged_attention(**case_of(0), alibi_slopes=torch.ones(8, requires_grad=True))


def test_no_array_is_kept():
    case = case_of(0)
    arrays = [weakref.ref(each) for each in (*case.values(), quire_attention.paged_attention(**case))]
    case.clear()
    assert not any(array() is not None for array in arrays)


def test_threads_and_their_number_change_no_bit():
    cases = [case_of(seed) for seed in range(4)]
    expected = [quire_attention.paged_attention(**case) for case in cases]

    def agrees(turn):
        if turn % 10 == 0:
            quire_attention.set_num_threads(1 + turn // 10 % 4)
        return np.array_equal(quire_attention.paged_attention(**cases[turn % 4]), expected[turn % 4])

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(100)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_child_of_a_fork_can_call_while_its_parent_was_in_a_call():
    case = case_of(0)
    quire_attention.set_num_threads(2)
    expected = quire_attention.paged_attention(**case)

    def calls(count):
        for _ in range(count):
            assert np.array_equal(quire_attention.paged_attention(**case), expected)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        busy = pool.submit(calls, 500)
        child = multiprocessing.get_context("fork").Process(target=calls, args=(3,), daemon=True)
        child.start()
        child.join(60)
        busy.result()
    assert child.exitcode == 0


def run_script(path, *arguments):
    command = [sys.executable, ROOT / path, *arguments]
    return subprocess.check_output(command, env={"PYTHONPATH": QUIRE.with_name("python")}, text=True)


def test_the_pytorch_example():
    assert run_script("examples/pytorch_attention.py").endswith("It agrees with PyTorch.\n")


def test_the_benchmark_prints_both_tables():
    lines = run_script("tools/attention_bench.py", "--small", "--rounds", "1", "--threads", "1").splitlines()
    assert sum("| bfloat16 |" in line for line in lines) == 3
