"""The measuring tools of docs/benchmarks.md. Nothing here depends on a measured time."""

import dataclasses
import json
import math
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from cpu_bench import perplexity, random_gguf
from cpu_bench.chart import chart, ticks
from cpu_bench.command import PRECISIONS
from cpu_bench.limits import Limits
from cpu_bench.load import WORKLOADS, Timing, Workload, parse_workloads
from cpu_bench.peers import fitted_to
from cpu_bench.report import report
from cpu_bench.runs import IK_LLAMA, LLAMA, QUIRE, Run, Setup
from program import TINY_CONFIG
from serving import QUIRE as PROGRAM
from serving import ROOT, TIMEOUT_SECONDS, serve

STAND_IN = Path(__file__).with_name("llama_stand_in.py")
LIMITS = Limits(
    instruction_set="AVX2",
    threads=2,
    read_bytes_per_second=1e9,
    float_operations_per_second=1e10,
    int8_operations_per_second=4e10,
    weight_bytes={"none": 100 << 20, "int8": 50 << 20},
    step_bytes={"none": 1e8, "int8": 5e7},
    cache_bytes_per_token=0,
    operations_per_token=1e8,
    further_operations_per_output=0,
    attention_operations_per_pair=0,
)


def tool(name, *arguments, status=0):
    result = subprocess.run(
        [ROOT / "tools" / name, *map(str, arguments)], capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert result.returncode == status and "Traceback" not in result.stderr, result.stderr
    return result.stderr if status else result.stdout


def rows(text):
    return [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| ")]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({**TINY_CONFIG, "vocab_size": 1024, "dtype": "float16"}))
    return tmp_path


@pytest.fixture
def compare(model):
    """With a Quire that serves, but does not spend seconds on measuring the machine."""
    limits = dataclasses.replace(LIMITS, threads=1, weight_bytes={"none": 1, "int4": 1})
    bench = f"[ $1 = bench ] && exec echo '{json.dumps(dataclasses.asdict(limits))}'"
    (model / "quire").write_text(f'#!/bin/sh\n{bench}\nexec "{PROGRAM}" "$@"\n')
    (model / "quire").chmod(0o755)
    (model / "f16.gguf").write_text("weights")
    engines = [
        "--model",
        model,
        "--quire",
        model / "quire",
        "--threads",
        1,
        "--quire-flags=--load-format dummy",
    ]
    engines += ["--llama-server", STAND_IN, "--f16", model / "f16.gguf"]
    return lambda *arguments, **options: tool("compare", model / "runs", *engines, *arguments, **options)


def saved_runs(model):
    return [json.loads(line) for line in (model / "runs").read_text().splitlines()]


def test_compare_rotates_the_engines_and_keeps_each_peers_best(compare, model):
    load = ["--ik-llama-server", STAND_IN, "--workloads", "1x2:64+5/6"]
    compare(*load, "--pairs", 1)
    runs = saved_runs(model)
    assert [run["peer_flags"].removeprefix("-np 1 -c 256 ") for run in runs[1:]] == [
        *["-fa on", "-fa off"],
        *["-fa on -rtr", "-fa on"],
    ]
    for run, seconds in zip(runs, [1, 1e6, 1, 1, 1e6], strict=True):
        run["timing"]["seconds"] = seconds
    (model / "runs").write_text("".join(json.dumps(run) + "\n" for run in runs))

    text = compare(*load, "--pairs", 2)
    assert tool("compare", model / "runs") == text
    llama, ik = (LLAMA, "-np 1 -c 256 -fa off"), (IK_LLAMA, "-np 1 -c 256 -fa on -rtr")
    later = saved_runs(model)[5:]
    assert [(run["engine"], run["peer_flags"]) for run in later] == [
        llama,
        ik,
        (QUIRE, ""),
        ik,
        (QUIRE, ""),
        llama,
    ]
    assert len({run["seed"] for run in later[:3]}) == 1
    assert [row[2:] for row in rows(text)[5:7]] == [
        [name, f"`{flags}`", "128 / 14"] for name, flags in (llama, ik)
    ]
    assert "- ik_llama.cpp: `version: 7 (abc); built with care`" in text


def test_one_launch_leaves_a_peer_the_slots_of_each_workload(compare, model):
    load = ["--workloads", "1,2x2:64+5/6", "--one-launch", "--peer-flags=-fa on", "--pairs", 1]
    compare(*load, "--svg", model / "chart.svg")
    assert [len(run["served"]) for run in saved_runs(model)] == [1, 2, 1, 1]
    assert (model / "f16.gguf.launches").read_text().splitlines() == [
        "-t 1 -tb 1 -ngl 0 -np 1 -c 256 -fa on",
        "-t 1 -tb 1 -ngl 0 -np 2 -c 512 -fa on",
    ]
    assert len(ElementTree.parse(model / "chart.svg").findall("{*}circle")) == 4


def test_a_peer_saves_prompts_only_if_they_share_a_prefix():
    assert fitted_to(WORKLOADS["long"], "-rtr") == "-np 4 -c 13312 --cache-ram 0 --ctx-checkpoints 0 -rtr"
    assert fitted_to(WORKLOADS["prefix"], "") == "-np 16 -c 20480"
    assert fitted_to(WORKLOADS["prefix"], "-np 9") == "-np 9"


def test_compare_gives_both_engines_a_model_that_is_a_gguf_file(tmp_path):
    sizes = {"vocab_size": 1024, "hidden_size": 64, "intermediate_size": 64}
    (tmp_path / "config.json").write_text(json.dumps({**TINY_CONFIG, **sizes}))
    tool("random-gguf", tmp_path, "Q4_0", tmp_path / "q4.gguf")
    engines = ["--model", tmp_path / "q4.gguf", "--quire", PROGRAM, "--ik-llama-server", STAND_IN]
    text = tool("compare", tmp_path / "runs", *engines, "--workloads", "1x1:5/6", "--pairs", 1)
    assert rows(text)[2][:2] == ["as stored", "1x1:5/6"]
    assert json.loads((tmp_path / "runs").read_text().splitlines()[0])["limits"]["quantized_checkpoint"]
    assert (tmp_path / "q4.gguf.launches").exists()
    shape = [PROGRAM, "bench", tmp_path, "--load-format", "dummy", "--device", "cpu", "--limits"]
    assert not json.loads(subprocess.check_output(shape))["quantized_checkpoint"]  # config.json's.


def test_compare_names_a_server_that_fails_or_shirks(compare, model):
    load = ["--workloads", "2x1:5/6"]
    message = compare(*load, "--peer-flags=--test-stop-early", status=1)
    assert "5 tokens in and 6 out" in message and '"completion_tokens": 4' in message
    assert "cannot load the model" in compare(*load, "--peer-flags=--test-crash", status=1)
    assert "holds no pair" in tool("compare", model / "runs", status=1)
    (model / "empty.gguf").touch()
    assert "as Q4_0 would have about" in compare(*load, "--q4-0", model / "empty.gguf", status=1)
    assert "CLIENTSxROUNDS" in compare("--workloads", "2x1:5/1", status=2)
    assert "--ik-flags needs --ik-llama-server" in compare("--ik-flags=-rtr", status=2)
    assert "config.json, line 1" in tool("compare", model / "config.json", status=1)


def test_workloads_are_spelled_as_they_are_parsed():
    assert parse_workloads("16x2:1024+64/64") == parse_workloads("prefix") == [WORKLOADS["prefix"]]
    assert list(map(str, parse_workloads("1,16x2:256/128"))) == ["1x2:256/128", "chat"]


def test_a_floor_takes_each_phase_at_its_own_limit():
    one, many = Workload(1, 2, 0, 50, 11), Workload(20, 2, 64, 50, 11)
    assert LIMITS.prefill_seconds(one, "none") == pytest.approx(2 * 50 * 0.01)
    assert LIMITS.prefill_seconds(one, "int8") == pytest.approx(2 * 50 * 0.0025)
    assert LIMITS.decode_seconds(one, "none") == pytest.approx(2 * 10 * 0.1)
    assert LIMITS.decode_seconds(many, "none") == pytest.approx(40 * 10 * 0.01)

    deep = dataclasses.replace(LIMITS, cache_bytes_per_token=1 << 20, attention_operations_per_pair=1e6)
    contexts = sum(64 + 20 * own for own in range(51, 61))
    assert deep.decode_seconds(many, "none") == pytest.approx(2 * (10 * 1e8 + (contexts << 20)) / 1e9)
    assert deep.prefill_seconds(many, "none") == pytest.approx(40 * (50 * 0.01 + sum(range(65, 115)) * 1e-4))
    # The prefix's two pages, the warm-up's one, and two for each request.
    assert deep.memory_bound_bytes("none", [many]) == pytest.approx((110 + 83 * 32 + 100) << 20)


def run(seed, engine, seconds, peer_flags="", clients=1):
    timing = Timing(
        seconds, first_token_seconds=1, later_token_seconds=0.125, request_seconds=2, cached_tokens=0
    )
    workload = Workload(clients, 2, 0, 50, 11)
    return Run(
        Setup("a<b", 2, ""),
        PRECISIONS[0],
        seed,
        engine,
        "v1",
        peer_flags,
        [workload],
        timing,
        0.5,
        1 << 28,
        LIMITS,
    )


def test_the_report_has_the_median_of_the_pairs_at_the_peers_best():
    runs = [run(seed, QUIRE, seconds) for seed, seconds in enumerate([4, 5, 10, 99])]
    runs += [run(seed, LLAMA, seconds, "good") for seed, seconds in enumerate([12, 6, 20])]
    throughput, settings, latency, launch = rows(report([*runs, run(0, LLAMA, 13, "bad")]))[2::3]
    assert throughput[2:] == ["4.40 (60%)", "1.83 (25%)", "2.00 (1.20 to 3.00)", LLAMA, "3"]
    assert settings[2:] == [LLAMA, "`good`", "0 / 0"]
    assert latency[3:] == ["1,000 (50%) / 1,000 (50%)", "125 (80%) / 125 (80%)", "256 / 256", "210"]
    assert launch[1:] == [LLAMA, "0.50 / 0.50", "0.60", "", "3"]


def test_the_ratio_is_over_the_peer_that_is_faster_in_each_workload():
    seconds = {
        1: {IK_LLAMA: 4, QUIRE: 2, LLAMA: 11},
        2: {QUIRE: 2, LLAMA: 6, IK_LLAMA: 8},
        4: {QUIRE: 2, IK_LLAMA: 8},
    }
    runs = [
        run(0, *each, clients=clients) for clients, engines in seconds.items() for each in engines.items()
    ]
    header, _, *table = rows(report(runs))[:5]
    assert header[3:5] == [LLAMA, IK_LLAMA]
    assert [[cell.partition(" ")[0] for cell in row[2:7]] for row in table] == [
        ["11.0", "2.00", "5.50", "2.00", IK_LLAMA],
        ["22.0", "7.33", "5.50", "3.00", LLAMA],
        ["44.0", "", "11.0", "4.00", IK_LLAMA],
    ]


def test_the_chart_keeps_a_name_as_text_and_its_points_within_its_axes():
    seconds = {QUIRE: 2, LLAMA: 8, IK_LLAMA: 4}
    svg = ElementTree.fromstring(
        chart([run(0, *each, clients=n) for each in seconds.items() for n in (1, 4)])
    )
    assert "a<b" in svg.find("{*}title").text
    legend = {label.get("fill"): label.text for label in svg.findall("{*}text[@fill]") if "," in label.text}
    downwards = sorted(svg.findall("{*}circle"), key=lambda circle: float(circle.get("cy")))
    assert [legend[circle.get("fill")] for circle in downwards[:2]] == ["Quire, 16-bit", "ik_llama.cpp, F16"]
    assert legend[downwards[-1].get("fill")] == "llama.cpp, F16"
    assert ticks(170) == [0, 50, 100, 150, 200]
    assert all(4 <= len(ticks(top)) <= 7 and ticks(top)[-1] > top for top in (0.031, 0.6, 1, 6, 59, 60, 1200))


@pytest.mark.parametrize(("name", "head"), [("llama-3.2-1b", "token_embd"), ("llama-2-7b", "output")])
def test_a_random_q4_0_file_keeps_more_bits_for_its_head(name, head):
    tensors = random_gguf.tensors_of(random_gguf.read_shape(ROOT / "models" / name / "config.json"), "Q4_0")
    others = {
        tensor.name: tensor.type.size
        for tensor in tensors
        if tensor.type.weights > 1 and tensor.type.size != 18
    }
    assert others == {head: 210}


def test_perplexity_pairs_the_windows():
    assert perplexity.window_losses([2, 3, 2]) == [2, 4, 0]
    assert perplexity.cut_windows(list(range(10, 16)), 3, [1]) == [[1, 11, 12], [1, 14, 15]]
    change, error = perplexity.rise([1.1, 5.3], [1, 5])
    assert (change, error) == pytest.approx((math.exp(0.2) - 1, math.exp(0.2) * 0.1))


def test_perplexity_scores_the_second_half_of_each_window(tmp_path):
    text = "The river rises in the hills.\nIt flows south, past three old towns, and then it meets the sea.\n"
    (tmp_path / "text").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    common = [
        tmp_path / "text",
        "--quire",
        PROGRAM,
        "--threads",
        1,
        "--window",
        8,
        "--results",
        tmp_path / "scores",
    ]
    table = tool("perplexity", *common, "--windows", 2, "--modes", "16-bit", "int8")
    assert tool("perplexity", *common, "--windows", 2, "--modes") == table

    with serve("--device", "cpu", "--threads", 1) as server:
        tokens = server.post("/tokenize", prompt=text)["tokens"]
        reply = server.post(
            "/v1/completions", prompt=[tokens[:8], tokens[8:16]], max_tokens=0, echo=True, logprobs=0
        )
    total = sum(sum(choice["logprobs"]["token_logprobs"][5:]) for choice in reply["choices"])
    plain, quantized = rows(table)[2:]
    assert float(plain[2]) == pytest.approx(math.exp(-total / 6), abs=1e-3)
    assert quantized[2] != plain[2] and re.fullmatch(r"[-+]\d+\.\d\d% ± \d+\.\d\d%", quantized[3])
    assert "the windows need 80" in tool("perplexity", *common, "--windows", 10, status=1)


def test_growth_is_measured_at_two_sizes():
    table = tool("growth-bench", "--quire", PROGRAM, "--only", "a thought", "--rounds", 1)
    [(name, size, *figures)] = rows(table)[2:]
    assert (name, size) == ("Streaming a thought", "1,000 tokens")
    assert len(figures) == 5 and all(float(figure) >= 0 for figure in figures)
