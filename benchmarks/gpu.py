"""Every GPU benchmark, with cuDNN and then with the Triton kernels."""

import time
from argparse import Namespace
from functools import partial
from itertools import islice
from pathlib import Path

import network_speed
import pipeline_speed
import spacy
import torch
from common import arguments, examples, kernels, our_pipeline, read, report_ratios, stock_pipeline
from few_tasks import rows_of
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


def networks(args: Namespace) -> None:
    for size in 64, 512:
        network_speed.han(args.data, size, "cuda")
    network_speed.bilstm(args.data, 64, "cuda")


def pipelines(args: Namespace) -> None:
    corpus = pipeline_speed.converted(args.data, "aclimdb", "en", args.work / "gpu")
    rows = read(args.data, "aclimdb", "test", 6144)
    for choice in "torch", "triton":
        print(f"\nSPACY_HAN_KERNELS={choice}")
        with kernels(choice):
            loop_speed(args.data, corpus, 64)
            both = {"stock": stock_pipeline("en", rows), "han": our_pipeline("han", corpus)}
            pipeline_speed.compare("aclimdb", both, rows, 256)


def training(args: Namespace) -> None:
    """Trained on the GPU, and tested on both devices."""
    began, folder = time.perf_counter(), args.work / "gpu" / "aclimdb"
    spacy_han.train(args.data / "aclimdb" / "train.jsonl.gz", out=folder, force=True, gpu_id=0, progress=False)
    print(f"aclimdb: trained in {time.perf_counter() - began:.0f} s")
    for name, device in ("CPU", -1), ("GPU", 0):
        spacy.require_cpu()
        report = spacy_han.evaluate(folder / "model-best", args.data / "aclimdb" / "test.jsonl.gz", gpu_id=device)
        print(f"  on the {name}: {report.accuracy:.2%}", flush=True)


def encoders(args: Namespace) -> None:
    """`few` on 1,000 short texts, and its student from 3,000 more."""
    rows, pile = rows_of(args.data, "banking77", "train"), rows_of(args.data, "banking77", "pool")[:3000]
    for name, device in ("GPU", 0), ("CPU", -1):
        spacy.require_cpu()
        marks, folder, shared = [time.perf_counter()], args.work / "gpu" / name, {"gpu_id": device, "progress": False}
        spacy_han.train(rows, config="few", encoder=args.encoder, out=folder, force=True, **shared)
        marks.append(time.perf_counter())
        spacy_han.distill(folder / "model-best", pile, extra_text=1, **shared)
        print(
            f"On the {name}: few {marks[1] - marks[0]:.0f} s, distill {time.perf_counter() - marks[1]:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (networks, pipelines, training, encoders)}
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--encoder", nargs="+", help="folders, in place of the default encoders")
    args = parser.parse_args()
    print(torch.cuda.get_device_name(), f"beside {torch.get_num_threads()} CPU threads")
    for name in args.parts:
        use_gpu(0)
        parts[name](args)
