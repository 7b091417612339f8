"""The programs to check, and a folder that carries them to a machine with no source tree."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from .runner import TOOLS

TEST_LIST = "tests.json"
SCRIPTS = ["gpu-check", "gpu_check", "cpu_bench"]


@dataclasses.dataclass(frozen=True)
class GpuTest:
    name: str
    command: Sequence[str]
    env: Mapping[str, str]
    needs_hopper: bool
    of_kernels: bool  # Only those are quick enough for a sanitizer.
    needs_fp8: bool = False  # Ada and Hopper have it.


@dataclasses.dataclass(frozen=True)
class Programs:
    """An installation has only `quire`."""

    quire: Path
    gpu_bench: Path | None = None
    tests: Sequence[GpuTest] = ()
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)  # For gpu_bench and the tests.
    build: Path | None = None  # Only in a source tree, where the Python tests are too.


def library_folder(prefix: Path) -> Path:
    return next(prefix.glob("lib*/libquire_cuda.so"), prefix / "lib/none").with_name("quire")


def find_programs(prefix: Path) -> Programs:
    """Those of an installation, of an unpacked archive, or of a folder from export_programs."""
    quire, gpu_bench, test_list = prefix / "bin/quire", prefix / "bin/gpu_bench", prefix / TEST_LIST
    if not quire.is_file():
        raise FileNotFoundError(f"{prefix} has no bin/quire: name an installation, or a folder from --export")
    tests = []
    for fields in json.loads(test_list.read_text()) if test_list.exists() else []:
        program, *arguments = fields["command"]
        tests.append(GpuTest(**{**fields, "command": [str(prefix / program), *arguments]}))
    search = filter(None, [str(library_folder(prefix)), os.environ.get("LD_LIBRARY_PATH")])
    return Programs(
        quire, gpu_bench if gpu_bench.exists() else None, tests, {"LD_LIBRARY_PATH": ":".join(search)}
    )


def export_programs(built: Programs, deps: Path, prefix: Path) -> None:
    """Installs Quire, and adds the other programs, their libraries from `deps`, and this script."""
    install = [deps / "bin/cmake", "--install", str(built.build), "--component", "engine", "--strip"]
    subprocess.run([*map(str, install), "--prefix", prefix], check=True, stdout=subprocess.DEVNULL)
    for program in {Path(str(built.gpu_bench)), *(Path(test.command[0]) for test in built.tests)}:
        subprocess.run(["strip", "-o", prefix / "bin" / program.name, program], check=True)
        loaded = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
        for name, path in re.findall(r"^\t(\S+) => (.+) \(0x", loaded, re.M):
            copy = library_folder(prefix) / name
            if Path(path).resolve().is_relative_to(deps.resolve()) and not copy.exists():
                shutil.copy(path, copy)

    tests = [
        {**dataclasses.asdict(test), "command": [f"bin/{Path(test.command[0]).name}", *test.command[1:]]}
        for test in built.tests
    ]
    (prefix / TEST_LIST).write_text(json.dumps(tests, indent=1) + "\n")

    def unwanted(folder: str, names: list[str]) -> list[str]:
        return [
            name for name in names if name == "__pycache__" or (Path(folder) == TOOLS and name not in SCRIPTS)
        ]

    shutil.copytree(TOOLS, prefix / "tools", ignore=unwanted)
