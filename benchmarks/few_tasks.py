"""The tasks with few labels, and runs that are kept so that a benchmark can be resumed."""

import json
import random
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import Rows, read

SHORT = ["banking77", "sst2", "tweet_emotion", "ag_news"]
TASKS = [*SHORT, "thucnews_titles", "aclimdb"]

warnings.filterwarnings("ignore", "No training example|Skipped")


def lang_of(task: str) -> str:
    return "zh" if task == "thucnews_titles" else "en"


def rows_of(data: Path, task: str, part: str) -> Rows:
    return [{"text": row["text"], "label": str(row["label"])} for row in read(data / "few", task, part)]


def labelled_sample(data: Path, task: str, size: int, sample: int) -> Rows:
    """Sample 0 is the first rows of `train`. The others are drawn from `train` and `pool` together."""
    rows = rows_of(data, task, "train")
    return random.Random(sample).sample(rows + rows_of(data, task, "pool"), 1000)[:size] if sample else rows[:size]


def kept(path: Path, run: Callable[[], Any]) -> Any:
    if not path.exists():
        result = run()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
        print(path.stem, result, flush=True)
    return json.loads(path.read_text())
