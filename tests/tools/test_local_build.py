"""The preset that tools/run builds with. It is only configured here, as compiling takes minutes."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CMAKE = ROOT / ".deps/bin/cmake"


@pytest.mark.skipif(not CMAKE.exists(), reason="tools/setup has not run")
def test_a_local_build_has_only_what_the_machine_can_use_and_binds_no_other_preset(tmp_path):
    def configure(*arguments):
        ninja = f"-DCMAKE_MAKE_PROGRAM={CMAKE.with_name('ninja')}"
        subprocess.run([CMAKE, *arguments, "-B", tmp_path, ninja], cwd=ROOT, check=True)
        return (tmp_path / "compile_commands.json").read_text()

    commands = configure("--preset", "local")
    assert len(set(re.findall(r"HWY_BASELINE_TARGETS=(\w+) -DHWY_COMPILE_ONLY_STATIC", commands))) == 1
    if not any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg")):
        assert "kernels/cuda" not in commands
        assert "QUIRE_CUDA:" not in (tmp_path / "CMakeCache.txt").read_text()
    install = [CMAKE, "--install", tmp_path, "--prefix", tmp_path / "prefix"]
    assert "for one machine alone" in subprocess.run(install, capture_output=True, text=True).stderr

    assert "HWY_COMPILE_ONLY_STATIC" not in configure("--preset", "release", "-DQUIRE_CUDA=OFF")
