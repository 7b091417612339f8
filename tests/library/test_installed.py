"""What users get from `cmake --install` from the archive and from the wheel, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from program import SMALL_MACHINE, quire, tiny_model
from serving import QUIRE, ROOT, TIMEOUT_SECONDS, serve

BUILD = QUIRE.parent
DEPS = (ROOT / ".deps").resolve()
QUESTION = "Write “good morning” in Chinese, then stop."
GLIBC = {"ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "libresolv", "librt", "linux-vdso"}

needs_bundle = pytest.mark.skipif(not DEPS.exists(), reason="only the libraries of .deps are bundled")


def run(*command, status=0, **env):
    result = subprocess.run(
        command, env={**os.environ, **env}, capture_output=True, encoding="utf-8", timeout=TIMEOUT_SECONDS
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def tool(name):
    return shutil.which(name, path=f"{DEPS / 'bin'}:{os.environ['PATH']}")


def libraries_outside(prefix, program):
    loaded = [Path(path) for path in re.findall(r"\t(?:\S+ => )?(.+) \(0x", run("ldd", program).stdout)]
    return {path.name.partition(".")[0] for path in loaded if not path.is_relative_to(prefix)}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run(tool("cmake"), "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def library(prefix):
    return next(prefix.glob("lib*/libquire_engine.so"))


def build_against(prefix, source, folder):
    flags = "-DCMAKE_CXX_FLAGS=-pedantic -Wall -Wextra -Werror"
    run(tool("cmake"), "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", flags)
    run(tool("cmake"), "--build", folder)


@pytest.fixture(scope="module")
def example(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    build_against(prefix, shutil.copytree(ROOT / "examples/cpp", folder / "source"), folder)
    return folder / "ask"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    run(tool("cpack"), "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    shutil.rmtree(folder / "_CPack_Packages")
    return next(folder.glob("quire-*.tar.gz"))


@pytest.fixture(scope="module")
def unpacked(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    run("tar", "-xf", archive, "-C", folder)
    return folder / archive.name.removesuffix(".tar.gz")


def test_the_example_prints_what_the_program_does_and_nothing_else(example):
    options = ["--temperature", 0, "--max-tokens", 200, *SMALL_MACHINE]
    expected = quire("generate", "--chat", "--prompt", QUESTION, *options).stdout
    result = run(example, QUESTION, CUDA_VISIBLE_DEVICES="")
    assert result.stdout == expected and expected.strip()
    assert "Loaded in" in result.stderr


def test_the_search_example_embeds_and_reranks(example):
    passages = ["Air scatters blue light more than red.", "Paris is the capital of France. " * 200]
    output = run(
        example.with_name("search"), "Why is the sky blue?", *passages, CUDA_VISIBLE_DEVICES=""
    ).stdout
    scores = [float(cell) for line in output.splitlines() for cell in line.split("\t")[:2]]
    assert scores == pytest.approx(
        [0.5957, -5.4045, 0.0156, -8.44], abs=1e-3
    )  # sentence-transformers 6.3 gives these.


def test_the_example_catches_the_librarys_exception(example, tmp_path):
    result = run(example, status=1, HF_HUB_OFFLINE="1", HF_HUB_CACHE=tmp_path)
    assert result.stdout == "" and re.fullmatch(r"ask: .*SmolLM2.*\n", result.stderr)


@needs_bundle
def test_the_prefix_needs_only_glibc(prefix, example):
    for program in (prefix / "bin/quire", example):
        assert {"libc"} <= libraries_outside(prefix, program) <= GLIBC
    for path in prefix.rglob("*.cmake"):
        assert str(ROOT) not in path.read_text() and str(DEPS) not in path.read_text()


def test_the_library_exports_the_header_alone(library):
    symbols = run("nm", "-DCj", "--defined-only", library).stdout.splitlines()
    functions = {re.sub(r"[\[(].*", "", name) for name in symbols if "quire::InvalidRequest" not in name}
    members = {
        "Engine": "Engine ~Engine submit pool info stats",
        "Generation": "Generation operator= ~Generation next cancel done",
        "TextCodec": "TextCodec encode encode_chat encode_input encode_pair decoder end_token",
    }
    assert functions == {f"quire::{owner}::{name}" for owner in members for name in members[owner].split()}


@pytest.mark.skipif(not (BUILD / "libquire_cuda.so").exists(), reason="this build has no CUDA backend")
def test_the_program_and_the_library_load_the_installed_cuda_backend(prefix, library, tmp_path):
    model = tiny_model(tmp_path / "model")[0]
    build_against(prefix, Path(__file__).with_name("start_cuda"), tmp_path)
    hidden_gpu = {"CUDA_VISIBLE_DEVICES": "", "LD_DEBUG": "files"}
    generate = ["generate", model, "--load-format", "dummy", "--device", "cuda", "--prompt", "a"]
    for result in (
        run(prefix / "bin/quire", *generate, status=1, **hidden_gpu),
        run(tmp_path / "start_cuda", model, status=1, **hidden_gpu),
    ):
        loaded = [Path(path).resolve() for path in re.findall(r"calling init: (.+)", result.stderr)]
        assert library.with_name("libquire_cuda.so") in loaded
        assert not any(path.is_relative_to(DEPS) for path in loaded)


@needs_bundle
def test_the_archive_is_small_and_serves_without_the_checkout(archive, unpacked):
    assert archive.stat().st_size < 40 * 2**20
    assert not [*unpacked.rglob("libcud*"), *unpacked.rglob("libcublas*")]
    with serve(*SMALL_MACHINE, program=unpacked / "bin/quire") as server:
        reply = server.post("/v1/completions", prompt="The capital of France is", max_tokens=4, temperature=0)
        mapped = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "Paris" in reply["choices"][0]["text"]
    assert f"{unpacked}/bin/quire" in mapped and f"{ROOT}/" not in mapped and str(DEPS) not in mapped


@needs_bundle
def test_the_archives_libraries_know_no_path_of_the_builder(unpacked):
    libraries = {path.resolve() for path in unpacked.glob("lib*/quire/*")}
    assert {"libcrypto", "libkrb5"} <= {path.name.partition(".")[0] for path in libraries}
    assert b"/ssl" in next(path for path in libraries if "libcrypto" in path.name).read_bytes()
    for path in libraries:
        assert bytes(DEPS) not in path.read_bytes(), path


@needs_bundle
def test_the_archive_has_a_licence_for_each_package_that_it_bundles(unpacked):
    folder = unpacked / "share/doc/Quire/bundled"
    packages = re.findall(r"^(\S+) \S+ \S+: ", (folder / "README").read_text(), re.M)
    assert {"cli11", "krb5", "libabseil", "libcurl", "libedit", "libstdcxx", "openssl", "yaml-cpp"} <= set(
        packages
    )
    assert "cmake" not in packages
    for package in packages:
        assert any(path.is_file() for path in (folder / package).rglob("*")), package


@needs_bundle
def test_the_wheels_files_generate_without_the_checkout(tmp_path):
    """They are laid out as the build backend would, which cannot take over an existing build."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    settings = project["tool"]["scikit-build"]
    site = tmp_path / "site"
    package = site / settings["wheel"]["install-dir"]
    for source in settings["wheel"]["packages"]:
        shutil.copytree(ROOT / source, site / Path(source).name)
    for component in settings["install"]["components"]:
        run(tool("cmake"), "--install", BUILD, "--prefix", package, "--component", component)
    assert not any(path.is_symlink() for path in package.rglob("*"))  # Each would become a copy.
    assert libraries_outside(package, package / "bin/quire") <= GLIBC
    assert (package / "share/doc/Quire/bundled/README").exists()

    module, function = project["project"]["scripts"]["quire"].split(":")
    model = tiny_model(tmp_path / "model")
    command = [sys.executable, "-c", f"import {module}; {module}.{function}()"]
    options = ["--prompt", "a", "--temperature", "0", "--max-tokens", "16"]
    printed = run(*command, "generate", *map(str, model), *options, PYTHONPATH=site).stdout
    script = f"""
import quire
assert quire.__file__.startswith({str(site)!r})
llm = quire.LLM({str(model[0])!r}, load_format="dummy", device="cpu", kv_cache_memory_bytes="16M")
print(llm.generate("a", quire.SamplingParams(temperature=0))[0].outputs[0].text)"""
    assert run(sys.executable, "-c", script, PYTHONPATH=site).stdout == printed != "\n"
