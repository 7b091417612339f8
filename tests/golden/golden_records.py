"""The file of golden logprobs, and the rules by which it may change."""

import dataclasses
import re
import tomllib
from pathlib import Path

from serving import ROOT

RECORDS = Path(__file__).with_name("logprobs.toml")
VERSION_HEADER = "src/engine/numerics_version.h"
HOW_TO_RECORD = "tools/golden --record"


@dataclasses.dataclass
class Record:
    version: int
    lines: dict[str, str]  # By case.


class Refusal(Exception):
    pass


def numerics_version():
    return int(re.search(r"kNumericsVersion = (\d+);", (ROOT / VERSION_HEADER).read_text())[1])


def read_records(path=RECORDS):
    """By their platforms' keys."""
    tables = tomllib.loads(path.read_text())
    return {key: Record(table.pop("numerics_version"), table) for key, table in tables.items()}


def write_records(records, path=RECORDS):
    text = f"# Written by {HOW_TO_RECORD}. A case has its mean logprob, and digests of the bits.\n"
    for key, record in sorted(records.items()):
        text += f'\n["{key}"]\nnumerics_version = {record.version}\n'
        text += "".join(f'{case} = "{line}"\n' for case, line in record.lines.items())
    path.write_text(text)


def moved(record, lines):
    """A report on each case that has other bits than on record."""
    return [
        f"  {case}\n    was {record.lines[case]}\n    is  {line}"
        for case, line in lines.items()
        if record.lines.get(case, line) != line
    ]


def faults(record, lines, version):
    """What keeps a platform's results from passing."""
    if record.version != version:
        return [f"The record is of numerics version {record.version}, not {version}: run {HOW_TO_RECORD}."]
    if reports := moved(record, lines):
        advice = f"If that is meant, raise the version in {VERSION_HEADER}, and then run {HOW_TO_RECORD}."
        return [f"Bits have moved under numerics version {version}. {advice}", *reports]
    if cases := sorted(record.lines.keys() ^ lines.keys()):
        return [f"The cases and the record differ in {', '.join(cases)}: run {HOW_TO_RECORD}."]
    return []


def updated(records, results, version):
    """The records with `results`, the lines of each platform at hand. Those of other platforms stay."""
    newest = max((record.version for record in records.values()), default=version)
    if version < newest:
        raise Refusal(f"The numerics version may not go back from {newest} to {version}.")
    moving = [key for key in results if key in records and moved(records[key], results[key])]
    for key in moving:
        if records[key].version == version:
            raise Refusal("\n".join([key, *faults(records[key], results[key], version)]))
    if version > newest and not moving:
        raise Refusal(
            f"The numerics version was raised to {version}, but no recorded bit has moved. That would block "
            f"--resume for nothing. If bits have moved, first record a case for it under version {newest}."
        )
    return records | {key: Record(version, lines) for key, lines in results.items()}
