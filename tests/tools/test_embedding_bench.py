"""tools/compare --embeddings, with stand-ins for its peers. Nothing here depends on a measured time."""

import dataclasses
import json
import os
import signal
import subprocess

import numpy as np
import pytest
from cpu_bench.command import Failure
from cpu_bench.embeddings.engines import ONNX_RUNTIME, SENTENCE_TRANSFORMERS, Embedded, Quire, Setting
from cpu_bench.embeddings.report import report
from cpu_bench.embeddings.turns import Run, Turn, best_setting, take_turn, turn_from_json
from cpu_bench.embeddings.workloads import CORPUS, QUERY, make_workloads
from cpu_bench.limits import Limits
from cpu_bench.runs import QUIRE, Setup
from cpu_bench.server import serve
from serving import QUIRE as PROGRAM
from test_cpu_bench import LIMITS, rows

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def count_words(text):
    return len(text.split())


@dataclasses.dataclass
class StandIn:
    """It is fastest with batches of 4."""

    name: str
    error: float = 0
    tried: list = dataclasses.field(default_factory=list)
    settings = [Setting(size) for size in (2, 4, 8)]

    def run(self, requests, setting):
        self.tried.append(setting.batch_size)
        vectors = np.array([[len(text), self.error] for texts in requests for text in texts])
        return Embedded([1 + abs(setting.batch_size - 4)] * len(requests), vectors)


def test_the_passages_are_seeded_of_mixed_length_and_within_the_limit():
    corpus, requests, query = make_workloads(70, count_words, 100)
    assert [corpus, requests, query] == make_workloads(70, count_words, 100)
    assert list(map(len, requests.requests)) == [32, 32, 6]
    assert corpus.requests == [sum(requests.requests, [])]
    assert corpus.tokens == list(map(count_words, corpus.requests[0]))
    assert min(corpus.tokens) < 15 and 80 < max(corpus.tokens) <= 100
    with pytest.raises(Failure, match="too few passages fit"):
        make_workloads(2, count_words, 9)


def test_a_peer_gets_its_best_setting_and_must_give_the_right_vectors():
    _, requests, query = make_workloads(40, count_words, 100)
    reference = StandIn(SENTENCE_TRANSFORMERS)
    assert best_setting(reference, requests) == Setting(4)
    assert best_setting(reference, query) == Setting(2)
    assert reference.tried == [2, 4, 8, 2]

    def turn(workload, error):
        return take_turn(workload, [(StandIn(ONNX_RUNTIME, error), Setting(8)), (reference, Setting(4))])

    assert turn(requests, 5e-5)[0] == Run(ONNX_RUNTIME, "batches of 8", 10, 5e-5)
    assert turn(query, 0)[0].seconds == 5
    for error in (2e-4, np.nan):
        with pytest.raises(Failure, match="ONNX Runtime and sentence-transformers differ"):
            turn(requests, error)


def test_the_report_has_medians_of_the_saved_turns():
    limits = dataclasses.replace(LIMITS, attention_operations_per_pair=1e6)

    def turn(workload, *seconds):
        engines = zip((QUIRE, SENTENCE_TRANSFORMERS, ONNX_RUNTIME), seconds, strict=True)
        runs = [Run(name, "", each, 1e-7 * each) for name, each in engines]
        saved = dataclasses.asdict(Turn(Setup("m", 2, ""), limits, workload, [10, 30], runs))
        return turn_from_json(json.loads(json.dumps(saved)))

    turns = [turn(CORPUS, 1, 4, 2), turn(QUERY, 0.5, 1, 2), turn(CORPUS, 2, 4, 3), turn(CORPUS, 0.5, 5, 2)]
    assert [row[2:6] for row in rows(report(turns))[2:]] == [
        ["2.00 passages/s", "", "50%", "2e-07"],
        ["0.50 passages/s", "4.00 (2.00 to 10.00)", "12%", ""],
        ["1.00 passages/s", "2.00 (1.50 to 4.00)", "25%", "3e-07"],
        ["500 ms", "", "50%", "5e-08"],
        ["1,000 ms", "2.00", "25%", ""],
        ["2,000 ms", "4.00", "12%", "2e-07"],
    ]


def test_quire_runs_only_while_it_is_measured():
    texts = ["The Nile flows north.", "Snow.", "It lies on the Alps."]
    with serve([PROGRAM, "serve", MODEL, "--device", "cpu"]) as server:
        expected = [each["embedding"] for each in server.ask("/v1/embeddings", input=texts)["data"]]
        engine = Quire(server)
        assert os.waitid(os.P_PID, server.process.pid, os.WSTOPPED).si_status == signal.SIGSTOP
        result = engine.run([texts[:2], texts[2:]], None)
        assert os.waitid(os.P_PID, server.process.pid, os.WSTOPPED).si_status == signal.SIGSTOP
    assert len(result.seconds) == 2
    assert np.array_equal(result.vectors, np.float32(expected))


def test_the_limits_count_an_encoders_work():
    command = [PROGRAM, "bench", MODEL, "--device", "cpu", "--limits"]
    limits = Limits(**json.loads(subprocess.check_output(command)))
    layers, hidden, intermediate = 6, 384, 1536
    assert limits.operations_per_token == 2 * layers * hidden * (4 * hidden + 2 * intermediate)
    assert limits.attention_operations_per_pair == 4 * layers * hidden
    assert limits.further_operations_per_output == limits.cache_bytes_per_token == 0
