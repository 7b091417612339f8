"""The shared library as C programs and MindSpore see it."""

import ctypes
import os
import re
import shutil
import subprocess
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

import float64_attention
import numpy as np
import pytest
import quire_attention
from attention_cases import assert_close, paged_case
from placed_arrays import Placed, cuda, place
from quire_attention._arrays import Loans
from quire_attention._library import CPU, CUDA, Context, PagedArgs, library
from serving import QUIRE, ROOT

OK, INVALID_ARGUMENT, UNSUPPORTED = 0, 1, 2


def output_of(*command):
    return subprocess.check_output(list(map(str, command)), text=True)


class Call:
    """A paged call with exactly the workspace that it asks for, full of NaN and at an odd address."""

    def __init__(self, device="cpu"):
        self.case = paged_case(np.random.default_rng(0), [300, 5], "float16", heads=2, kv_heads=2)
        self.placed = place(self.case | {"output": np.ones_like(self.case["query"])}, device)
        self.args = PagedArgs(ctypes.sizeof(PagedArgs))  # kv_heads stays 0.
        loans = Loans(0, 1) if device == "cuda" else Loans(None, None)
        for name, array in self.placed.items():
            loans.borrow(name, array, getattr(self.args, name))
        self.context = Context(ctypes.sizeof(Context), CUDA if device == "cuda" else CPU)
        size = c_size_t()
        assert (
            library.quire_paged_attention_workspace(byref(self.context), byref(self.args), byref(size)) == OK
        )
        self.workspace = Placed(np.full(size.value + 2, -1, np.int8), device)
        self.context.workspace, self.context.workspace_bytes = self.workspace.pointer.value + 1, size.value

    def run(self, args=None):
        return library.quire_paged_attention(byref(self.context), args or byref(self.args))

    def check(self):
        assert library.quire_check_status_word(byref(self.context)) == OK
        assert_close(self.placed["output"].read(), float64_attention.paged(**self.case), "float16")


def test_a_call_without_a_pool_or_a_status_word(device):
    call = Call(device)
    assert call.run() == OK
    call.check()


@pytest.mark.cuda
def test_a_call_can_be_captured_in_a_graph():
    call, stream, graph, instance = Call("cuda"), c_void_p(), c_void_p(), c_void_p()
    cuda("cudaStreamCreate", byref(stream))
    call.context.stream = stream
    cuda("cudaStreamBeginCapture", stream, 0)
    assert call.run() == OK
    cuda("cudaStreamEndCapture", stream, byref(graph))
    cuda("cudaGraphInstantiate", byref(instance), graph, ctypes.c_uint64(0))
    assert (call.placed["output"].read() == 1).all()
    cuda("cudaGraphLaunch", instance, stream)
    call.check()


@pytest.mark.cuda
def test_host_memory_is_refused_on_cuda():
    call = Call("cuda")
    call.args.context_lens.data = call.case["context_lens"].ctypes.data
    assert call.run() == INVALID_ARGUMENT
    assert library.quire_last_error() == b"context_lens is not in a GPU's memory"


HUGE_STRIDES = np.array([2**62, 8, 1])


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("args.size", 0, "args.size is 0"),
        ("context.size", 8, "context.size is 8"),
        ("context.device", 2, "context.device is 2"),
        ("context.workspace_bytes", 1, "workspace_bytes is 1"),
        ("context.workspace", None, "workspace is a null pointer"),
        ("args.kv_heads", -1, "key_cache: kv_heads is -1"),
        ("args.kv_heads", 1, "key_cache must have the shape [blocks, block_size, kv_heads = 1"),
        ("args.query.data", None, "query is a null pointer"),
        ("args.query.type", 99, "query must be float32 or float16 or bfloat16, not an unknown type"),
        ("args.query.shape", (-2, 2, 8, 0), "query must have the shape"),
        ("args.query.strides", HUGE_STRIDES.ctypes.data, "query is too large"),
        ("args.block_tables.shape", (2, 2**62, 0, 0), "block_tables is too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_only_c_can_get_wrong_is_named(path, value, message):
    owner = call = Call()
    *parents, field = path.split(".")
    for parent in parents:
        owner = getattr(owner, parent)
    setattr(owner, field, value)
    assert call.run() == INVALID_ARGUMENT
    assert library.quire_last_error().decode().startswith(message)


def test_null_arguments_are_refused():
    call = Call()
    assert library.quire_paged_attention(None, byref(call.args)) == INVALID_ARGUMENT
    assert library.quire_paged_attention(byref(call.context), None) == INVALID_ARGUMENT
    assert (
        library.quire_paged_attention_workspace(byref(call.context), byref(call.args), None)
        == INVALID_ARGUMENT
    )
    assert library.quire_thread_pool_create(1, None) == INVALID_ARGUMENT
    assert library.quire_thread_pool_create(-1, byref(c_void_p())) == INVALID_ARGUMENT


def test_a_newer_struct_is_taken_unless_it_sets_a_newer_field():
    call = Call()
    call.args.size += 8
    assert call.run(bytes(call.args) + bytes(8)) == OK
    call.check()
    assert call.run(bytes(call.args) + b"\0\0\0\0\0\0\0\1") == UNSUPPORTED


def test_the_entry_point_for_mindspore(device, capfd):
    case = paged_case(np.random.default_rng(0), [20, 5], options=["mask"])
    case["mask"] = np.zeros((2, 1, 1, 20), np.float32) + np.arange(20, dtype=np.float32) / 8
    stream = c_void_p()
    if device == "cuda":
        cuda("cudaStreamCreate", byref(stream))

    def run(inputs):
        arrays = [*place(inputs, device).values(), Placed(np.ones_like(case["query"]), device)]
        count = len(arrays)
        status = library.quire_mindspore_paged_attention(
            count,
            (c_void_p * count)(*(each.pointer for each in arrays)),
            (c_int * count)(*(len(each.shape) for each in arrays)),
            (c_void_p * count)(*(each.axes.ctypes.data for each in arrays)),
            (c_char_p * count)(*(each.dtype.name.encode() for each in arrays)),
            stream,
            None,
        )
        return status, arrays[-1].read()

    for inputs in (case, {name: value for name, value in case.items() if name != "mask"}):
        status, out = run(inputs)
        assert status == 0
        assert_close(out, float64_attention.paged(**inputs), "float32")
    case["block_tables"][0, 0] = -1
    assert run(case)[0] != 0 and "block_tables" in capfd.readouterr().err


def test_the_library_exports_the_header_and_needs_nothing_of_the_engine():
    path = quire_attention.library_path()
    declared = re.findall(
        r"^QUIRE_API [\w *]*?(\w+)\(", (ROOT / "include/quire/attention.h").read_text(), re.M
    )
    assert sorted(output_of("nm", "-D", "--defined-only", "-j", path).split()) == sorted(declared)
    needed = set(re.findall(r"NEEDED +lib([\w+]+)", output_of("objdump", "-p", path)))
    assert "hwy" in needed and needed <= {"c", "m", "pthread", "dl", "rt", "gcc_s", "stdc++", "hwy", "cudart"}


def test_calls_allocate_nothing(tmp_path):
    path, program = Path(quire_attention.library_path()), tmp_path / "count"
    source = Path(__file__).with_name("count_allocations.c")
    output_of("cc", f"-I{ROOT}/include", source, path, f"-Wl,-rpath,{path.parent}", "-o", program)
    for_pool, for_calls = map(int, output_of(program).split())
    assert for_pool > 0 and for_calls == 0


def test_the_c_example_builds_against_an_installed_package_that_was_moved(tmp_path):
    cmake = shutil.which("cmake", path=f"{ROOT / '.deps/bin'}:{os.environ['PATH']}")
    output_of(cmake, "--install", QUIRE.parent, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "prefix")
    flags = "-DCMAKE_C_FLAGS=-std=c99 -pedantic -Wall -Wextra -Werror"
    output_of(cmake, "-S", ROOT / "examples/c", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", flags)
    output_of(cmake, "--build", tmp_path)
    assert output_of(tmp_path / "paged_attention") == "9.50 1.00\n"
    assert ".deps" not in output_of("ldd", tmp_path / "paged_attention")
