"""Plays a project with few labels: python scripts/draw.py DATA FOLDER LABELS UNLABELLED"""

import random
import sys
from pathlib import Path

import srsly

from spacy_han import HanError
from spacy_han.io.data import Data, sample
from spacy_han.io.options import ReadOptions

data, folder, labels, unlabelled = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
try:
    records = sample(Data(data, ReadOptions(), labelled=True), 2 * labels + unlabelled)
except HanError as error:
    sys.exit(f"Error: {error}")
if len(records) < 2 * labels + unlabelled:
    sys.exit(f"Error: {data} has only {len(records):,} rows. Lower the project's labels and unlabelled variables.")
random.Random(0).shuffle(records)
rows = [{"text": record.text, "cats": record.labels} for record in records]
folder.mkdir(parents=True, exist_ok=True)
srsly.write_jsonl(folder / "labelled.jsonl", rows[:labels])
srsly.write_jsonl(folder / "dev.jsonl", rows[labels : 2 * labels])
srsly.write_jsonl(folder / "unlabelled.jsonl", ({"text": row["text"]} for row in rows[2 * labels :]))
