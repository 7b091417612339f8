"""Checks or records the golden logprobs on every platform at hand: the CPU, its GPUs, and simulated ones."""

import argparse
import sys

import golden_platforms
from golden_records import Refusal, faults, numerics_version, read_records, updated, write_records
from gpus import count_gpus
from serving import ROOT

SIMULATOR = ROOT.parent / "shared/gpusim/gpusim"


def platforms_at_hand():
    cpus = map(golden_platforms.cpu, golden_platforms.INSTRUCTION_SETS)
    yield from (platform for platform in cpus if platform.is_at_hand())
    if not golden_platforms.CUDA_BACKEND.exists():
        return
    for gpus in range(1, min(count_gpus(), 2) + 1):
        yield from golden_platforms.cuda(golden_platforms.visible_gpu(), gpus)
    if SIMULATOR.exists():
        for arch, gpus in [(80, 1), (90, 1), (90, 2)]:
            launcher = [SIMULATOR, "--no-races", "--arch", arch, "--devices", gpus]
            yield from golden_platforms.cuda(f"simulated sm{arch}", gpus, launcher)


def check(platforms):
    records = read_records()
    verdicts = []
    for platform in platforms:
        if platform.key not in records:
            print(f"{platform.key}: SKIPPED, as it has no record")
            continue
        found = faults(records[platform.key], platform.measure(), numerics_version())
        print(f"{platform.key}: {'FAILED' if found else 'the same bits'}", *found, sep="\n", flush=True)
        verdicts.append(not found)
    return 0 if verdicts and all(verdicts) else 1


def record(platforms):
    results = {}
    for platform in platforms:
        print(platform.key, flush=True)
        results[platform.key] = platform.measure()
    try:
        records = updated(read_records(), results, numerics_version())
    except Refusal as refusal:
        return f"Nothing was recorded. {refusal}"
    write_records(records)
    for key in (key for key in records if records[key].version != numerics_version()):
        print(f"Still of an earlier version, so record it there or delete it: {key}")
    return 0


def main():
    parser = argparse.ArgumentParser("tools/golden", description=__doc__)
    parser.add_argument("--record", action="store_true", help="write tests/golden/logprobs.toml")
    parser.add_argument("words", nargs="*", help="take only platforms with one of these, such as CPU or sm90")
    options = parser.parse_args()
    platforms = list(platforms_at_hand())
    chosen = [one for one in platforms if any(word in one.key for word in options.words or [""])]
    if not chosen:
        parser.error(f"the platforms at hand are: {'; '.join(one.key for one in platforms)}")
    return record(chosen) if options.record else check(chosen)


if __name__ == "__main__":
    sys.exit(main())
