"""A peer's process. It writes its settings, and then answers each (requests, setting) that it reads."""

import functools
import json
import os
import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .engines import ONNX_RUNTIME, Setting, time_requests


class SentenceTransformers:
    """Its encode() sorts a request by length, and pads each batch to its longest text."""

    settings = [Setting(size) for size in (2, 4, 8, 16, 32)]

    def __init__(self, model: str, threads: int) -> None:
        import sentence_transformers
        import torch

        torch.set_num_threads(threads)
        self.model = sentence_transformers.SentenceTransformer(model, device="cpu").float()

    def embed(self, setting: Setting, texts: list[str]) -> Any:
        return self.model.encode(texts, batch_size=setting.batch_size, show_progress_bar=False)


def model_file(model: str, name: str) -> Path:
    import huggingface_hub

    return Path(model, name) if Path(model).is_dir() else Path(huggingface_hub.hf_hub_download(model, name))


class OnnxRuntime:
    """With all of its own graph optimizations, and with or without the BERT fusions of its tools."""

    settings = [Setting(size, graph) for graph in ("unfused", "fused") for size in (1, 4, 16)]

    def __init__(self, model: str, onnx: str, threads: int) -> None:
        import onnxruntime
        import tokenizers
        from onnxruntime.transformers.optimizer import optimize_model

        onnxruntime.disable_telemetry_events()
        file = onnx if Path(onnx).is_file() else str(model_file(onnx, "onnx/model.onnx"))
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = threads
        graphs = {"unfused": file, "fused": optimize_model(file).model.SerializeToString()}
        self.sessions = {
            name: onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
            for name, graph in graphs.items()
        }
        self.inputs = [each.name for each in self.sessions["unfused"].get_inputs()]
        self.tokenizer = tokenizers.Tokenizer.from_file(str(model_file(model, "tokenizer.json")))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        pooling = json.loads(model_file(model, "1_Pooling/config.json").read_bytes())
        self.pools_first_token = pooling.get("pooling_mode_cls_token", False)

    def pool(self, graph: str, batch: list[list[int]]) -> Any:
        lengths = np.array([len(each) for each in batch])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(batch)
        feeds = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}
        states = self.sessions[graph].run(None, {name: feeds[name] for name in self.inputs})[0]
        # A sum is as good as a mean, since it will be normalized.
        return states[:, 0] if self.pools_first_token else np.einsum("btd,bt->bd", states, mask)

    def embed(self, setting: Setting, texts: list[str]) -> Any:
        ids = [each.ids for each in self.tokenizer.encode_batch_fast(texts)]
        order = np.argsort([len(each) for each in ids])
        batches = np.split(order, range(setting.batch_size, len(order), setting.batch_size))
        pooled = np.concatenate([self.pool(setting.graph, [ids[i] for i in batch]) for batch in batches])
        return (pooled / np.linalg.norm(pooled, axis=1, keepdims=True))[np.argsort(order)]


def main(name: str, model: str, onnx: str, threads: int) -> None:
    answers = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)  # What a library prints goes to the log.

    def send(answer: Any) -> None:
        pickle.dump(answer, answers)
        answers.flush()

    peer = OnnxRuntime(model, onnx, threads) if name == ONNX_RUNTIME else SentenceTransformers(model, threads)
    send(peer.settings)
    while True:
        requests, setting = pickle.load(sys.stdin.buffer)
        send(time_requests(functools.partial(peer.embed, setting), requests))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
