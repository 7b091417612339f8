"""What the tools share as commands: options, errors, saved results and tables."""

import argparse
import dataclasses
import json
import shlex
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]

# Replies to made-up prompts repeat themselves, so lookup would flatter Quire.
NO_SPECULATION = ["--num-speculative-tokens", "0"]
Record = TypeVar("Record")


class Failure(Exception):
    """Ends a tool with this message."""


@dataclasses.dataclass(frozen=True)
class Precision:
    name: str
    quantization: str  # Quire's flag.
    peer_name: str


CONVERSIONS = [
    Precision("16-bit", "none", "F16"),
    Precision("int8", "int8", "Q8_0"),
    Precision("int4", "int4", "Q4_0"),
]
SAME_FILE = Precision("as stored", "none", "as stored")  # Both engines read one GGUF file.
PRECISIONS = [*CONVERSIONS, SAME_FILE]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).absolute()


def flags(text: str) -> str:
    """Another program's flags, spelled in one way."""
    return shlex.join(shlex.split(text))


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="Quire's, and the peer's too if it is a GGUF file (default %(default)s)",
    )
    add("--quire", type=existing_file, default=ROOT / "build/quire", help="the program (default build/quire)")
    add("--threads", type=positive, metavar="N", help="for every engine (default Quire's choice)")
    for precision in CONVERSIONS:
        add(
            "--" + precision.peer_name.lower().replace("_", "-"),
            type=existing_file,
            metavar="GGUF",
            help=f"the same model as {precision.peer_name}, the peer of {precision.name}",
        )


def is_gguf(model: str) -> bool:
    return model.lower().endswith(".gguf")


def peer_files(arguments: argparse.Namespace, peer: Path | None) -> dict[Precision, Path]:
    """What the program `peer` is to read."""
    files = {each: file for each in CONVERSIONS if (file := getattr(arguments, each.peer_name.lower()))}
    return {SAME_FILE: Path(arguments.model)} if peer and not files and is_gguf(arguments.model) else files


def read_records(path: Path, make: Callable[[dict[str, Any]], Record]) -> list[Record]:
    """The lines of a results file, which need not exist yet."""
    records = []
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if path.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                records.append(make(json.loads(line)))
        except (ValueError, TypeError, KeyError) as error:
            raise Failure(
                f"{path}, line {number}: not a result of this version of the tool; start a new file ({error})"
            ) from None
    return records


def append_record(path: Path, record: Any) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(dataclasses.asdict(record)) + "\n")


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run_tool(name: str, main: Callable[[], None]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped too.
    try:
        main()
    except (Failure, OSError) as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(f"{name}: interrupted")
