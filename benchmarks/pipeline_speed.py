"""`nlp.pipe`, `nlp.update` and `convert` against a stock pipeline with textcat's default model."""

import time
from functools import partial
from pathlib import Path

import spacy
from common import Rows, arguments, examples, our_pipeline, read, report_ratios, side_by_side, stock_pipeline
from spacy.language import Language
from spacy.util import minibatch

from spacy_han.api.steps import convert
from spacy_han.pipeline.devices import use_gpu
from spacy_han.training.recipes import blank_pipeline, load_config

ROUNDS = 6


def compare(title: str, pipelines: dict[str, Language], rows: Rows, batch: int) -> None:
    """Every round has texts that no pipeline has seen before."""
    size = len(rows) // ROUNDS
    rounds = [rows[i * size : (i + 1) * size] for i in range(ROUNDS)]

    def raw(nlp: Language, i: int) -> None:
        list(nlp.pipe((row["text"] for row in rounds[i]), batch_size=batch))

    def tokenised(nlp: Language, i: int) -> None:
        list(nlp.pipe(docs[nlp][i], batch_size=batch))

    def update(nlp: Language, i: int) -> None:
        for some in minibatch(training[nlp][i], batch):
            nlp.update(some, drop=0.3)

    def measure(name: str, work: object, count: int) -> None:
        contenders = {label: partial(work, nlp) for label, nlp in pipelines.items()}
        report_ratios(f"{title}, batch {batch}: {name}", side_by_side(contenders, range(ROUNDS)), count, "docs")

    measure("nlp.pipe on raw text", raw, size)
    docs = {nlp: [[nlp.make_doc(row["text"]) for row in part] for part in rounds] for nlp in pipelines.values()}
    measure("nlp.pipe on tokenised Docs", tokenised, size)
    training = {nlp: [examples(nlp, part[: 4 * batch]) for part in rounds] for nlp in pipelines.values()}
    measure("nlp.update", update, min(size, 4 * batch))


def converted(data: Path, corpus: str, lang: str, work: Path) -> Path:
    convert([data / corpus / "train.jsonl.gz"], work / corpus, lang=lang, test=0, force=True)
    return work / corpus


def english(data: Path, work: Path, batch: int) -> None:
    began = time.perf_counter()
    corpus = converted(data, "aclimdb", "en", work)
    seconds, texts = ({"convert": time.perf_counter() - began}, [row["text"] for row in read(data, "aclimdb", "train")])
    for name, nlp in ("our", blank_pipeline(load_config("han", None, {}))), ("spaCy's", spacy.blank("en")):
        began = time.perf_counter()
        sum(map(len, map(nlp.make_doc, texts)))
        seconds = {f"{name} tokenizer": time.perf_counter() - began} | seconds
    report_ratios("aclimdb: 25,000 reviews", seconds, len(texts), "docs")

    rows = read(data, "aclimdb", "test", ROUNDS * max(512, 4 * batch))
    pipelines = {"stock": stock_pipeline("en", rows)} | {
        name: our_pipeline(name, corpus) for name in ("han", "han-paper")
    }
    compare("aclimdb", pipelines, rows, batch)


def chinese(data: Path, work: Path, batch: int) -> None:
    corpus = converted(data, "chnsenticorp", "zh", work)
    seen = {row["text"] for row in read(data, "chnsenticorp", "train")}
    rows = [row for part in ("dev", "test") for row in read(data, "chnsenticorp", part) if row["text"] not in seen]
    ours = {name: our_pipeline(name, corpus) for name in ("bilstm", "han-zh", "bilstm-classic")}
    compare("chnsenticorp", {"stock": stock_pipeline("zh", rows)} | ours, rows, batch)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--lang", nargs="+", choices=["en", "zh"], default=["en", "zh"])
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--gpu-id", type=int, default=-1)
    args = parser.parse_args()
    use_gpu(args.gpu_id)
    for lang in args.lang:
        {"en": english, "zh": chinese}[lang](args.data, args.work / "speed", args.batch)
