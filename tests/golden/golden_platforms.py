"""What decides the bits besides the model and the numerics version, and how the cases run there.

- On a CPU, the instruction set. The kernels use no approximate instruction, so its maker does not count.
- On CUDA, the architecture or its simulation, the attention kernel, the number of GPUs, and nvcc, which fuses
  multiplies and adds as it likes. The host's compiler is forbidden to.
- The C library's functions that are not correctly rounded: powf for RoPE, logf for a logprob, and exp2f and
  log2f for the simulator's approximate instructions. They are told apart by their results, since most
  releases of glibc share them.
"""

import ctypes
import dataclasses
import functools
import hashlib
import json
import os
import re
import statistics
import struct
import subprocess
import tempfile
from pathlib import Path

from byte_tokenizer import save_byte_tokenizer
from golden_cases import CASES, ON_CUDA, ON_TWO_GPUS, WITH_MMA_ON_SM90
from serving import NO_TUNING, QUIRE, TIMEOUT_SECONDS

INSTRUCTION_SETS = {
    "x86_64": ["SSE2", "AVX2", "AVX3", "AVX3_DL", "AVX3_ZEN4"],
    "aarch64": ["NEON"],
}[os.uname().machine]
CUDA_BACKEND = QUIRE.resolve().with_name("libquire_cuda.so")
LACKS_INSTRUCTION_SET = 77  # See instruction_set.cpp.

# Small steps cut the longer prompts into chunks, and few sequences keep a simulated start short.
FLAGS = "--kv-cache-memory-bytes 8M --max-num-seqs 4 --max-num-batched-tokens 200 --threads 2"


def digest(floats):
    return hashlib.sha256(struct.pack(f"<{len(floats)}f", *floats)).hexdigest()[:8]


@functools.cache
def libm_digest():
    libm = ctypes.CDLL("libm.so.6")
    results = []
    for name, before in [("powf", [1e4]), ("logf", []), ("exp2f", []), ("log2f", [])]:
        function = ctypes.CFUNCTYPE(*[ctypes.c_float] * (2 + len(before)))((name, libm))
        results += [function(*before, step / 7001) for step in range(1, 20000)]
    return digest(results)


@functools.cache
def nvcc_version():
    found = re.search(rb"Cuda compilation tools, release [\d.]+, V([\d.]+)", CUDA_BACKEND.read_bytes())
    return found[1].decode() if found else "unknown"


@dataclasses.dataclass
class Platform:
    name: str
    cases: list[str]
    flags: str
    logged: str  # What the program must say that it runs on.
    launcher: list[str]

    @property
    def key(self):
        return f"{self.name}, libm {libm_digest()}"

    def run(self, arguments, stdin=""):
        command = list(map(str, [*self.launcher, QUIRE, *arguments]))
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)

    def is_at_hand(self):
        return self.run(["--version"]).returncode != LACKS_INSTRUCTION_SET

    def logprobs(self, case):
        """For each of the case's requests, those of all its choices."""
        rows = [json.dumps({"custom_id": name, **body}) for name, body in case.requests().items()]
        flags = f"{FLAGS} {self.flags} {case.flags} --input-format jsonl -i - -o -".split()
        with tempfile.TemporaryDirectory() as folder:
            case.save(Path(folder), case.config)
            save_byte_tokenizer(Path(folder))
            result = self.run(["batch", folder, *flags, *NO_TUNING], "\n".join(rows))
        assert result.returncode == 0 and re.search(self.logged, result.stderr), result.stdout + result.stderr
        return {
            line["custom_id"]: [
                logprob
                for choice in line["response"]["body"]["choices"]
                for logprob in choice["logprobs"]["token_logprobs"]
                if logprob is not None
            ]
            for line in map(json.loads, result.stdout.splitlines())
        }

    def measure(self):
        """A line for each case. The digests decide; the mean tells a change of rounding from a fault."""
        lines = {}
        for name in self.cases:
            logprobs = self.logprobs(CASES[name])
            greedy, sampled = logprobs["greedy"], logprobs["sampled"]
            lines[name] = (
                f"mean {statistics.fmean(greedy):.7f}, greedy {digest(greedy)}, sampled {digest(sampled)}"
            )
        return lines


def cpu(instruction_set):
    launcher = [
        "env",
        f"INSTRUCTION_SET={instruction_set}",
        f"LD_PRELOAD={QUIRE.parent}/tests/golden/libinstruction_set.so",
        "ASAN_OPTIONS=verify_asan_link_order=0",
    ]
    logged = rf"CPU \({instruction_set}\)"
    return Platform(f"CPU {instruction_set}", list(CASES), "--device cpu", logged, launcher)


def cuda(gpu, gpus, launcher=()):
    """The platforms of one or two GPUs such as "sm90" or "simulated sm80"."""
    kernels = {"wgmma": ON_CUDA, "mma": WITH_MMA_ON_SM90} if gpu.endswith("sm90") else {"mma": ON_CUDA}
    if gpus == 2:
        kernels = {next(iter(kernels)): ON_TWO_GPUS}
    return [
        Platform(
            f"{gpus} x {gpu}, {kernel} attention, nvcc {nvcc_version()}",
            cases,
            f"--device cuda --attention-backend {kernel} --tensor-parallel-size {gpus}",
            rf"CUDA \(.* {kernel} attention",
            list(launcher),
        )
        for kernel, cases in kernels.items()
    ]


def visible_gpu():
    """The name of the first one, for `cuda`."""
    driver = ctypes.CDLL("libcuda.so.1")
    major, minor = ctypes.c_int(), ctypes.c_int()
    for value, attribute in [(major, 75), (minor, 76)]:  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
        assert driver.cuInit(0) == driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0) == 0
    return f"{'simulated ' if 'GPUSIM' in os.environ else ''}sm{major.value}{minor.value}"
