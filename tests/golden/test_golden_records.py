"""The numerics version changes when a bit moves, and only then."""

import pytest
from golden_records import Record, Refusal, faults, read_records, updated, write_records

LINES = {"llama": "a", "glm": "b"}
MOVED = {"llama": "a", "glm": "c"}
RECORDS = {"here": Record(3, LINES), "elsewhere": Record(3, MOVED)}


def test_results_pass_only_with_the_bits_the_cases_and_the_version_on_record():
    record = RECORDS["here"]
    assert faults(record, LINES, 3) == []
    assert faults(record, MOVED, 3)[1:] == ["  glm\n    was b\n    is  c"]
    assert "version 3, not 4" in faults(record, LINES, 4)[0]
    assert "differ in qwen" in faults(record, LINES | {"qwen": "d"}, 3)[0]
    assert "differ in glm" in faults(record, {"llama": "a"}, 3)[0]


@pytest.mark.parametrize(
    ("results", "version", "reason"),
    [
        ({"here": MOVED}, 3, "raise the version"),
        ({"here": LINES}, 4, "no recorded bit has moved"),
        ({"here": LINES | {"qwen": "d"}, "new": MOVED}, 4, "no recorded bit has moved"),
        ({"here": MOVED}, 2, "may not go back"),
    ],
)
def test_the_recorder_refuses(results, version, reason):
    with pytest.raises(Refusal, match=reason):
        updated(RECORDS, results, version)


def test_a_new_platform_or_case_needs_no_new_version_and_changes_no_other_record():
    more = LINES | {"qwen": "d"}
    assert updated(RECORDS, {"new": MOVED}, 3) == RECORDS | {"new": Record(3, MOVED)}
    assert updated(RECORDS, {"here": more}, 3) == RECORDS | {"here": Record(3, more)}


def test_after_a_move_the_other_platforms_follow_whether_their_bits_moved_or_not():
    records = updated(RECORDS, {"here": MOVED}, 4)
    assert records == {"here": Record(4, MOVED), "elsewhere": Record(3, MOVED)}
    assert updated(records, {"elsewhere": MOVED}, 4)["elsewhere"] == Record(4, MOVED)


def test_records_are_read_as_they_were_written(tmp_path):
    write_records(RECORDS, tmp_path / "records")
    assert read_records(tmp_path / "records") == RECORDS
