"""What only the machine code shows, since the simulator runs PTX and one kernel at a time."""

import dataclasses
import functools
import linecache
import re
import subprocess
import sys
from pathlib import Path

import pytest
from serving import QUIRE, ROOT

MODULE = QUIRE.with_name("libquire_cuda.so")
pytestmark = pytest.mark.skipif(not MODULE.exists(), reason="this build has no CUDA backend")

WAIT = "ACQBULK"
LOADS = {"LD", "LDG", "LDGSTS", "UTMALDG", "UTMAPF", "UBLKCP", "UBLKPF"}
STORES = {"ST", "STG", "ATOM", "ATOMG", "RED", "REDG", "UTMASTG"}
# All that a decode step launches after its embedding.
OVERLAPPING = [
    "norm_in_one",
    "norm_in_two",
    "multiply_tile",
    "multiply_bricks",
    "multiply_by_tma",
    "multiply_fp8_by_tma",
    "round_runs",
    "bias_rows",
    "norm_heads",
    "add_rows",
    "gate_rows",
    "scale_rows",
    "cap_rows",
    "rotate_and_append",
    "rotate_and_quantize",
    "attend_narrow",
    "attend_wide",
    "attend_tasks",
    "merge_partials",
    "delta_convolve",
    "delta_scan",
    "delta_norm",
    "choose_experts",
    "group_by_expert",
    "sum_experts",
    "lora_shrink",
    "lora_expand",
    "sample_rows",
]


@dataclasses.dataclass
class Instruction:
    text: str
    is_predicated: bool
    source: list  # The file and line of each call that it was inlined through.

    @property
    def opcode(self):
        return re.match(r"\w+", self.text)[0]

    def comes_from(self, pattern):
        """The paths are those of the build, which may have been elsewhere."""
        return any(
            re.search(pattern, linecache.getline(str(ROOT / path[path.rfind("kernels/") :]), int(line)))
            for path, line in self.source
        )


@dataclasses.dataclass
class Kernel:
    name: str
    code: list = dataclasses.field(default_factory=list)
    labels: dict = dataclasses.field(default_factory=dict)

    def has(self, *opcodes):
        return any(instruction.opcode in opcodes for instruction in self.code)

    def before_wait(self):
        """The instructions that some path from the entry reaches without passing the wait."""
        seen, pending = set(), [0]
        while pending:
            index = pending.pop()
            if index in seen or index == len(self.code):
                continue
            seen.add(index)
            instruction = self.code[index]
            jumps = instruction.opcode in ("BRA", "CALL")
            if jumps:
                pending.append(self.labels[re.search(r"`\((.*)\)", instruction.text)[1]])
            always = not instruction.is_predicated and not (jumps and "," in instruction.text)
            if not (always and instruction.opcode in (WAIT, "EXIT", "RET", "BRA")):
                pending.append(index + 1)
        return [self.code[index] for index in sorted(seen)]


def run(tool, *arguments, **options):
    command = [Path(sys.executable).with_name(tool), *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def parse(listing):
    kernels, source, is_new_source = [], [], True
    for line in listing.splitlines():
        if found := re.match(r"\s+/\*[0-9a-f]+\*/\s+(@\S+\s+)?(.*?)\s*;", line):
            kernels[-1].code.append(Instruction(found[2], bool(found[1]), source))
            is_new_source = True
        elif found := re.match(r'\s+//## File "(.*?)", line (\d+)', line):
            source = [found.groups()] if is_new_source else [*source, found.groups()]
            is_new_source = False
        elif found := re.match(r"\.text\.(.*):", line):
            kernels.append(Kernel(found[1]))
        elif kernels and (found := re.match(r"(\S+):$", line)):
            kernels[-1].labels[found[1]] = len(kernels[-1].code)
    return kernels


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """Those for Hopper."""
    folder = tmp_path_factory.mktemp("cubins")
    run("cuobjdump", "--extract-elf", "all", MODULE, cwd=folder)
    disassemble = functools.partial(run, "nvdisasm", "--print-code", "--print-line-info-inline")
    found = [kernel for cubin in folder.glob("*sm_90*") for kernel in parse(disassemble(cubin))]
    if not any("sample_rows" in kernel.name for kernel in found):
        pytest.skip("this build is not for Hopper")
    return found


def test_no_kernel_spills(kernels):
    assert [kernel.name for kernel in kernels if kernel.has("LDL", "STL")] == []


def test_no_wgmma_is_serialized(kernels):
    """Serializing adds a wait after each, and so does touching its registers too early."""
    waits = [
        (kernel.name, each) for kernel in kernels for each in kernel.code if "WARPGROUP.DEPBAR" in each.text
    ]
    assert waits
    assert [(name, each) for name, each in waits if not each.comes_from("wgmma.wait_group")] == []


def test_every_kernel_of_a_decode_waits_for_the_one_ahead(kernels):
    for name in OVERLAPPING:
        waits = [kernel.has(WAIT) for kernel in kernels if name in kernel.name]
        assert waits and all(waits), name


def test_before_its_wait_a_kernel_stores_nothing_and_loads_only_what_is_marked(kernels):
    early = [(kernel.name, each) for kernel in kernels if kernel.has(WAIT) for each in kernel.before_wait()]
    loads = [(name, each) for name, each in early if each.opcode in LOADS]
    assert loads
    assert [(name, each) for name, each in loads if not each.comes_from(r"_ahead[(<]")] == []
    assert [(name, each) for name, each in early if each.opcode in STORES] == []
