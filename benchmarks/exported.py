"""The exported graph beside its pipeline, fastText and model2vec, on one thread.

It needs the aclimdb models from accuracy.py and the banking77 student from distillation.py.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # Before NumPy and PyTorch load.

import re  # noqa: E402
import subprocess  # noqa: E402
import sys  # noqa: E402
from importlib.metadata import distribution  # noqa: E402
from pathlib import Path  # noqa: E402

import fasttext  # noqa: E402
import few_peers  # noqa: E402
import numpy as np  # noqa: E402
import spacy  # noqa: E402
from common import Rows, arguments, markdown, read, side_by_side  # noqa: E402
from encoder_cache import cache_encoders  # noqa: E402
from few_tasks import rows_of  # noqa: E402
from packaging.requirements import Requirement  # noqa: E402
from peers import folder_size  # noqa: E402

import spacy_han  # noqa: E402
from spacy_han.exporting.session import open_session, run_session  # noqa: E402

EXAMPLE = Path(__file__).parent.parent / "examples" / "classify.py"


def installed_size(name: str) -> int:
    """Of a package and all that it requires."""
    seen, waiting = {}, [name]
    while waiting:
        if (own := distribution(waiting.pop())).name not in seen:
            seen[own.name] = sum(file.size or 0 for file in own.files)
            needed = map(Requirement, own.requires or ())
            waiting += [one.name for one in needed if not one.marker or one.marker.evaluate({"extra": ""})]
    return sum(seen.values())


def fresh(*command: object) -> None:
    subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True)


def compare(model: Path, train: Rows, test: Rows, folder: Path) -> None:
    """The peers learn from `train`."""
    folder.mkdir(parents=True, exist_ok=True)
    nlp, (texts, truths) = spacy.load(model), few_peers.columns(test)
    load = f"import spacy; spacy.load({str(model)!r})('A film.')"
    systems = {
        "pipeline": (lambda batch: [row["predicted"] for row in spacy_han.predict(nlp, batch)], model, ["-c", load])
    }
    for name, path in ("graph", folder / "full.onnx"), ("graph, small", folder / "small.onnx"):
        spacy_han.export(nlp, path, small="small" in name)

        def classify(batch: list[str], session: object = open_session(path, threads=1)) -> list[str]:  # noqa: B008
            parts = (run_session(session, batch[i : i + 64]) for i in range(0, len(batch), 64))
            return [label for part in parts for label in part["labels"][part["scores"].argmax(1)]]

        systems[name] = classify, path, [EXAMPLE, path, "A film."]

    def spaced(text: str) -> str:
        return re.sub(r"(\W)", r" \1 ", text.lower()).replace("\n", " ")

    (lines := folder / "train.txt").write_text(
        "".join(f"__label__{row['label']} {spaced(row['text'])}\n" for row in train)
    )
    linear = fasttext.train_supervised(
        str(lines),
        epoch=25,
        lr=0.5,
        wordNgrams=2,
        dim=10 if len(set(truths)) < 10 else 50,
        bucket=500_000 if len(set(truths)) >= 10 else 2_000_000,  # With a smaller table it met NaN.
        thread=1,
        verbose=0,
    )
    linear.save_model(str(path := folder / "fasttext.bin"))
    load = f"import fasttext; fasttext.load_model({str(path)!r}).predict(['A film.'])"
    systems["fastText"] = (
        lambda batch: [one[0][9:] for one in linear.predict(list(map(spaced, batch)))[0]],
        path,
        ["-c", load],
    )
    few_peers.static_model(few_peers.MINILM).save_pretrained(path := folder / "model2vec")
    load = f"import model2vec; model2vec.StaticModel.from_pretrained({str(path)!r}).encode(['A film.'])"
    systems["model2vec"] = few_peers.model2vec(train, "en"), path, ["-c", load]

    runs = {name: run for name, (run, *_) in systems.items()}
    answers = {name: np.array(run(texts)) for name, run in runs.items()}
    batches = side_by_side(runs, [texts[i::6] for i in range(6)])
    singles = side_by_side(runs | {"pipeline": lambda one: nlp(one[0])}, [[text[:60]] for text in texts[:500]])
    starts = side_by_side({name: lambda _, own=own: fresh(*own[2]) for name, own in systems.items()}, range(3))
    table = [
        [
            name,
            f"{100 * np.mean(answers[name] == truths):.1f}",
            f"{100 * np.mean(answers[name] == answers['pipeline']):.2f}",
            f"{(folder_size(path) or path.stat().st_size) / 1e6:.1f}",
            f"{starts[name]:.2f}",
            f"{1000 * singles[name]:.2f}",
            f"{len(texts) / 6 / batches[name]:,.0f}",
        ]
        for name, (_, path, _) in systems.items()
    ]
    print(
        markdown(["", "accuracy", "same label", "MB", "first answer, s", "one text, ms", "texts/s"], table), flush=True
    )


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    print(
        {name: f"{installed_size(name) / 1e6:.0f} MB" for name in ("spacy-han", "onnxruntime", "fasttext", "model2vec")}
    )
    teacher = args.work / "distillation" / "banking77" / "teacher" / "model-best"
    pool = [row["text"] for row in rows_of(args.data, "banking77", "pool")]
    cache_encoders(args.work)
    taught = [{"text": row["text"], "label": row["predicted"]} for row in spacy_han.predict(teacher, pool)]
    labelled, test = (rows_of(args.data, "banking77", part) for part in ("train", "test"))
    compare(
        teacher.parent.parent / "student" / "model-best", labelled + taught, test, args.work / "exported" / "banking77"
    )
    reviews = read(args.data, "aclimdb", "train", 25_000), read(args.data, "aclimdb", "test", 6000)
    compare(args.work / "accuracy/aclimdb/default/model-best", *reviews, args.work / "exported" / "aclimdb")
