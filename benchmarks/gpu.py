"""Every GPU benchmark, with cuDNN and then with the Triton kernels."""

import os
import time
from functools import partial
from itertools import islice
from pathlib import Path

import network_speed
import pipeline_speed
import spacy
import torch
from common import arguments, examples, our_pipeline, read, report_ratios, stock_pipeline
from spacy.training.loop import train_while_improving
from spacy.util import minibatch

import spacy_han
from spacy_han.pipeline.devices import use_gpu


def loop_speed(data: Path, corpus: Path, size: int) -> None:
    """The loop that `spacy train` runs, timed in its second epoch."""
    rows, seconds = read(data, "aclimdb", "train", 16 * size), {}
    for name, nlp in ("stock", stock_pipeline("en", rows)), ("han", our_pipeline("han", corpus)):
        batches = [(0, batch) for batch in minibatch(examples(nlp, rows), size)]
        loop = partial(train_while_improving, nlp, nlp.create_optimizer(), 2 * batches, lambda: (0.0, {}))
        unused = {"patience": 0, "max_steps": 0, "exclude": [], "annotating_components": [], "before_update": None}
        steps = loop(dropout=0.3, eval_frequency=10**9, accumulate_gradient=1, **unused)
        list(islice(steps, len(batches)))
        began = time.perf_counter()
        list(steps)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds[name] = time.perf_counter() - began
    report_ratios(f"spacy train's loop, batch {size}", seconds, len(rows), "docs")


def accuracy(data: Path, folder: Path, gpu_id: int) -> None:
    """Trained on one device, and tested on both."""
    spacy.require_cpu()
    spacy_han.train(data / "aclimdb" / "train.jsonl.gz", out=folder, force=True, gpu_id=gpu_id)
    for name, device in ("CPU", -1), ("GPU", 0):
        report = spacy_han.evaluate(folder / "model-best", data / "aclimdb" / "test.jsonl.gz", gpu_id=device)
        print(f"aclimdb, trained on the {'GPU' if gpu_id >= 0 else 'CPU'}, tested on the {name}: {report.accuracy:.2%}")
    use_gpu(0)


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    use_gpu(0)
    print(torch.cuda.get_device_name())
    corpus = pipeline_speed.converted(args.data, "aclimdb", "en", args.work / "gpu")
    accuracy(args.data, args.work / "gpu" / "cpu", -1)
    for choice in "auto", "triton":
        os.environ["SPACY_HAN_KERNELS"] = choice
        print(f"\nSPACY_HAN_KERNELS={choice}")
        for size in 64, 512:
            network_speed.han(args.data, size, "cuda")
            loop_speed(args.data, corpus, size)
        rows = read(args.data, "aclimdb", "test", 6144)
        pipelines = {"stock": stock_pipeline("en", rows), "han": our_pipeline("han", corpus)}
        pipeline_speed.compare("aclimdb", pipelines, rows, 256)
        accuracy(args.data, args.work / "gpu" / choice, 0)
