"""Turn each line of text into a vector, with a model that each worker loads once.

It needs huggingface_hub, numpy, onnxruntime, pyarrow and tokenizers 1.0 here. Nodes that lack
them install the same versions.

python examples/embed.py examples/data/text vectors.parquet
"""

import argparse
import os
from functools import partial

import numpy as np

import peermr

MODEL = "Xenova/all-MiniLM-L6-v2"
FILES = ["tokenizer.json", "onnx/model.onnx"]


class Embed:
    def __init__(self, model):
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from huggingface_hub import snapshot_download
        from tokenizers import Padding, Tokenizer

        folder = model if os.path.isdir(model) else snapshot_download(model, allow_patterns=FILES)
        tokenizer = Tokenizer.from_file(os.path.join(folder, FILES[0]))
        tokenizer.padding = Padding()  # to the longest text of a batch
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])  # the task's cores
        self.session = onnxruntime.InferenceSession(os.path.join(folder, FILES[1]), options)

    def __call__(self, texts):
        encoded = self.tokenizer.encode_batch(texts)
        ids = np.array([each.ids for each in encoded], np.int64)
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = self.session.run(None, inputs)[0]
        sums = tokens.sum(axis=1, where=mask[:, :, None] == 1)
        return {"text": texts, "vector": sums / np.linalg.norm(sums, axis=1, keepdims=True)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--cluster", help="a node's address; by default, a cluster of its own")
    arguments = parser.parse_args()
    with peermr.connect(arguments.cluster, requirements="client") as cluster:
        texts = cluster.read(arguments.input).filter(str.strip)
        texts.map_batches(partial(Embed, arguments.model), batch_size=32).write(arguments.output)
