"""Choosing and downloading GGUF models from a mock hub."""

import json

import pytest
from gguf_files import Stored, plain, tiny_llama, write_gguf
from mock_hub import MODEL
from program import TINY_CONFIG, failure, quire
from test_hub import BENCH, hub, python_download  # noqa: F401

PARTS = [f"Q5_0/Tiny-Q5_0-0000{part}-of-00002.gguf" for part in (1, 2)]
OFFLINE = {"HF_HUB_OFFLINE": "1"}


@pytest.fixture
def repository(hub, tmp_path):  # noqa: F811
    """Like Unsloth's, it has a config.json too. That one's model would fit no machine."""
    metadata, tensors = tiny_llama()
    tensors["rope_freqs.weight"] = plain([2] * 8)
    (tmp_path / "Q5_0").mkdir()
    write_gguf(tmp_path / "Q5_0/Tiny-Q5_0.gguf", "llama", metadata, tensors, split_max_tensors=6)
    lone = write_gguf(tmp_path / "lone.gguf", "llama", metadata, tensors).read_bytes()
    names = ["Tiny-UD-Q4_K_M", "Tiny-Q4_K_M", "tiny.q8_0", "Tiny-BF16-MTP", "Tiny-a-Q6_K", "Tiny-b-Q6_K"]
    hub.files = {f"{name}.gguf": lone for name in names}
    hub.files |= {name: (tmp_path / name).read_bytes() for name in PARTS}
    hub.files |= {
        "mmproj-F16.gguf": b"unwanted",
        "imatrix.gguf": b"unwanted",
        "MTP/Tiny-Q8_0-MTP.gguf": b"unwanted",
    }
    hub.files["config.json"] = json.dumps(
        TINY_CONFIG | {"hidden_size": 2**18, "intermediate_size": 2**18, "head_dim": 2}
    ).encode()
    return hub


def cached(repository):
    snapshot = repository.cache / "models--owner--tiny/snapshots" / repository.commit
    return sorted(str(path.relative_to(snapshot)) for path in snapshot.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("ending", "files"),
    [
        ("", ["Tiny-Q4_K_M.gguf"]),
        (":q4_k_m", ["Tiny-Q4_K_M.gguf"]),
        (":UD-Q4_K_M", ["Tiny-UD-Q4_K_M.gguf"]),
        (":Q8_0", ["tiny.q8_0.gguf"]),
        (":b-Q6_K", ["Tiny-b-Q6_K.gguf"]),
        (":Q5_0", PARTS),
        ("/" + PARTS[1], PARTS),
    ],
)
def test_a_tag_fetches_one_model_which_then_runs_offline(repository, ending, files):
    quire(*BENCH, MODEL + ending)
    assert cached(repository) == files and set(repository.downloads) == set(files)
    assert (
        python_download(repository, files[0], local_files_only=True).read_bytes()
        == repository.files[files[0]]
    )
    repository.requests = 0
    quire(*BENCH, MODEL + ending, env=OFFLINE)
    assert repository.requests == 0


def test_a_wrong_or_ambiguous_tag_lists_the_right_ones(repository):
    offer = "BF16, Q4_K_M, Q5_0, Q8_0, Tiny-a-Q6_K.gguf, Tiny-b-Q6_K.gguf, UD-Q4_K_M"
    assert failure(*BENCH, f"{MODEL}:F16").endswith(f'no GGUF model with the tag "F16", only {offer}')
    assert failure(*BENCH, f"{MODEL}:Q6_K").endswith("one of Tiny-a-Q6_K.gguf, Tiny-b-Q6_K.gguf")
    del (
        repository.files["Tiny-Q4_K_M.gguf"],
        repository.files["Tiny-UD-Q4_K_M.gguf"],
        repository.files["tiny.q8_0.gguf"],
        repository.files["config.json"],
    )
    assert f"write {MODEL}:TAG with one of BF16, Q5_0" in failure(*BENCH, MODEL)
    del repository.files[PARTS[1]]
    assert f"the hub lacks {PARTS[1]}" in failure(*BENCH, f"{MODEL}:Q5_0")
    assert "HF_HUB_OFFLINE" in failure(*BENCH, f"{MODEL}:BF16", env=OFFLINE)
    assert "no such file, and HF_HUB_OFFLINE" in failure(*BENCH, "missing.gguf", env=OFFLINE)
    assert repository.downloads == []


def test_the_default_tag_may_be_part_of_a_longer_one(repository):
    del repository.files["Tiny-Q4_K_M.gguf"]
    quire(*BENCH, MODEL)
    assert cached(repository) == ["Tiny-UD-Q4_K_M.gguf"]


def test_what_is_cached_does_not_change_what_a_name_means(repository):
    quire(*BENCH, f"{MODEL}:UD-Q4_K_M")
    repository.requests = 0
    quire(*BENCH, f"{MODEL}:UD-Q4_K_M")
    assert repository.requests == 0
    quire(*BENCH, f"{MODEL}:Q4_K_M")
    assert cached(repository) == ["Tiny-Q4_K_M.gguf", "Tiny-UD-Q4_K_M.gguf"]
    repository.files["model.safetensors"] = b"preferred"
    assert "the weights take" in failure(*BENCH, MODEL)


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_model_is_checked_by_its_header_before_its_weights_are_fetched(
    repository, tmp_path, honours_ranges
):
    repository.honours_ranges = honours_ranges
    metadata, tensors = tiny_llama()
    metadata["general.description"] = "long " * 300_000
    tensors["padding.weight"] = plain([0] * 2_000_000)
    tensors["rope_freqs.weight"] = plain([2] * 8)
    tensors["output.weight"] = Stored(16, (1, 256), plain([0] * 17).data)
    repository.files["Tiny-IQ2.gguf"] = write_gguf(
        tmp_path / "a.gguf", "llama", metadata, tensors
    ).read_bytes()
    assert f"{MODEL}/Tiny-IQ2.gguf: tensor output.weight is in IQ2_XXS" in failure(*BENCH, f"{MODEL}:IQ2")
    assert not list(repository.cache.rglob("blobs/*"))
