"""Installs the pinned Highway, without its dependencies, from conda-forge into the folder given.

The build runs this under pip, where there may be nothing but a compiler. PyPI has no Highway.
"""

import asyncio
import importlib
import os
import sys
from pathlib import Path
from typing import Any

# By name, so that checking this file's types does not need it.
rattler: Any = importlib.import_module("rattler")

PINS = Path(__file__).resolve().parents[1] / "deps/build.pins"


async def install(prefix: Path) -> None:
    pin = next(line for line in PINS.read_text().split() if line.startswith("libhwy="))
    _, version, pinned_build = pin.split("=")
    platforms = [rattler.Platform.current()]
    found = await rattler.Gateway().query(["conda-forge"], platforms, [f"libhwy=={version}"], recursive=False)
    # The pinned build is for x86-64. Other machines take the latest build of the same version.
    record = max(found[0], key=lambda each: (each.build == pinned_build, each.build_number))
    await rattler.install([record], prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1])))
    os._exit(0)  # rattler's threads may still call into Python, and would crash its shutdown.
