"""The program gives the bits that are on record. tools/golden checks all platforms at once, and records."""

import golden_platforms
import pytest
from golden_records import HOW_TO_RECORD, faults, numerics_version, read_records


def check(platforms):
    records = read_records()
    for platform in platforms:
        if platform.key not in records:
            pytest.skip(f"no golden logprobs for {platform.key}; {HOW_TO_RECORD} adds them")
        if found := faults(records[platform.key], platform.measure(), numerics_version()):
            pytest.fail("\n".join([platform.key, *found]), pytrace=False)


@pytest.mark.parametrize("instruction_set", golden_platforms.INSTRUCTION_SETS)
def test_on_the_cpu(instruction_set):
    platform = golden_platforms.cpu(instruction_set)
    if not platform.is_at_hand():
        pytest.skip(f"this CPU lacks {instruction_set}")
    check([platform])


@pytest.mark.cuda
def test_on_a_gpu():
    check(golden_platforms.cuda(golden_platforms.visible_gpu(), 1))


@pytest.mark.multi_gpu
def test_on_two_gpus():
    check(golden_platforms.cuda(golden_platforms.visible_gpu(), 2))


def test_no_platform_is_left_at_an_earlier_version():
    stale = [key for key, record in read_records().items() if record.version != numerics_version()]
    assert not stale, f"run {HOW_TO_RECORD} on these platforms, or delete their records"
