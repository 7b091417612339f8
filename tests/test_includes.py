"""Includes point one way. This reads the sources alone, so it needs no build."""

import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

# A module is a folder of src/, kernels/ or a public header. Each may include those that it lists here, and
# whatever they may include. Only the engine lists quire/engine.h, which keeps it out of all that is below.
USES = {
    "cli": "server batch",
    "server": "api",
    "batch": "api",
    "api": "serving",
    "library": "serving",
    "serving": "chat engine",
    "chat": "grammar sampling text",
    "engine": "scheduler model sampling speculation grammar text hub quire/engine.h",
    "scheduler": "cache",
    "cache": "base kernels",
    "model": "backend",
    "backend": "checkpoint",
    "sampling": "base kernels",
    "speculation": "base kernels",
    "grammar": "text kernels",
    "text": "model_files",
    "hub": "checkpoint",
    "checkpoint": "model_files kernels",
    "model_files": "base",
    "attention": "base kernels quire/attention.h",
    "base": "",
    "kernels": "",
    "quire/engine.h": "",
    "quire/attention.h": "",
}


def allowed_in(module):
    return {module}.union(*map(allowed_in, USES[module].split()))


def module_of(path):
    top, *rest = path.parts
    return {"src": rest[0], "include": "/".join(rest)}.get(top, top)


def sources(root):
    files = (path for top in ("include", "kernels", "src") for path in sorted((root / top).rglob("*")))
    return [path.relative_to(root) for path in files if {".h", ".cpp", ".cu", ".cuh"} & set(path.suffixes)]


def included_by(root, source):
    """The project's own files, found as the compiler finds them."""
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', (root / source).read_text("utf-8"), re.M):
        candidates = (root / folder / name for folder in (source.parent, ".", "include", "src"))
        if found := next(filter(Path.is_file, candidates), None):
            yield found.resolve().relative_to(root)


def forbidden_includes(root):
    return [
        f"{source} includes {header}"
        for source in sources(root)
        for header in included_by(root, source)
        if module_of(header) not in allowed_in(module_of(source))
    ]


def test_the_table_has_every_module_and_no_cycle():
    assert set(map(module_of, sources(ROOT))) == set(USES)
    graphlib.TopologicalSorter({module: uses.split() for module, uses in USES.items()}).prepare()


def test_includes_point_one_way():
    assert forbidden_includes(ROOT) == []


@pytest.mark.parametrize(
    ("source", "spelling", "header"),
    [
        ("src/cache/a.cpp", '"scheduler/b.h"', "src/scheduler/b.h"),
        ("src/batch/formats/a.h", '"../../server/b.h"', "src/server/b.h"),
        ("kernels/cuda/a.cu", '"base/b.h"', "src/base/b.h"),
        ("src/text/a.h", '"quire/engine.h"', "include/quire/engine.h"),
        ("src/backend/a.h", "<quire/engine.h>", "include/quire/engine.h"),
        ("include/quire/engine.h", '"base/b.h"', "src/base/b.h"),
    ],
)
def test_an_include_that_points_up_or_sideways_is_found(tmp_path, source, spelling, header):
    for name, text in {source: f"#include {spelling}\n", header: ""}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert forbidden_includes(tmp_path.resolve()) == [f"{source} includes {header}"]
