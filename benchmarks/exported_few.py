"""A `few` graph beside its pipeline and its student, on one thread. It needs the models from distillation.py."""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # Before NumPy and PyTorch load.

import subprocess  # noqa: E402
import sys  # noqa: E402
import time  # noqa: E402
from collections.abc import Callable  # noqa: E402
from pathlib import Path  # noqa: E402

import numpy as np  # noqa: E402
import spacy  # noqa: E402
from common import Rows, arguments, markdown, side_by_side  # noqa: E402
from few_tasks import rows_of  # noqa: E402

import spacy_han  # noqa: E402
from spacy_han.exporting.session import open_session, run_session  # noqa: E402

EXAMPLE = Path(__file__).parent.parent / "examples" / "classify.py"
System = tuple[Callable[[list[str]], list[str]], Path, list[object]]


def pipeline(model: Path) -> System:
    nlp = spacy.load(model)
    start = ["-c", f"import spacy; spacy.load({str(model)!r})('A film.')"]
    return lambda texts: [row["predicted"] for row in spacy_han.predict(nlp, texts, progress=False)], model, start


def graph(model: Path, path: Path, small: bool) -> System:
    spacy_han.export(model, path, small=small, force=True)
    session = open_session(path, threads=1)

    def classify(texts: list[str]) -> list[str]:
        parts = (run_session(session, texts[i : i + 16]) for i in range(0, len(texts), 16))
        return [label for part in parts for label in part["labels"][part["scores"].argmax(1)]]

    return classify, path, [EXAMPLE, path, "A film."]


def first_answer(start: list[object]) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *map(str, start)], check=True, capture_output=True)
    return time.perf_counter() - began


def accuracies(systems: dict[str, System], test: Rows) -> dict[str, str]:
    texts = [row["text"] for row in test]
    truths = np.array([row["label"] for row in test])
    return {name: f"{100 * np.mean(run(texts) == truths):.1f}" for name, (run, *_) in systems.items()}


def costs(systems: dict[str, System], texts: list[str]) -> str:
    runs = {name: run for name, (run, *_) in systems.items()}
    singles = side_by_side(runs, [[text] for text in texts[:40]])
    batches = side_by_side(runs, [texts[i : i + 48] for i in (40, 88, 136)])
    rows = []
    for name, (_, path, start) in systems.items():
        size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
        times = f"{first_answer(start):.2f}", f"{1000 * singles[name]:.1f}", f"{48 / batches[name]:,.0f}"
        rows.append([name, f"{size / 1e6:.0f}", *times])
    return markdown(["", "MB", "first answer, s", "one text, ms", "texts/s"], rows)


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    (folder := args.work / "exported").mkdir(parents=True, exist_ok=True)
    for task in "ag_news", "banking77", "sst2", "tweet_emotion":
        teacher, student = (args.work / "distillation" / task / name / "model-best" for name in ("teacher", "student"))
        rows = rows_of(args.data, task, "test")
        test = [rows[i] for i in np.random.default_rng(0).permutation(len(rows))[:1000]]
        systems = {
            "graph": graph(teacher, folder / "few.onnx", small=False),
            "graph, small": graph(teacher, folder / "few-small.onnx", small=True),
        }
        if task == "ag_news":
            systems["student's graph"] = graph(student, folder / "student.onnx", small=False)
            print(costs({"pipeline": pipeline(teacher), **systems}, [row["text"] for row in test]))
        print(task, accuracies(systems, test), flush=True)
