"""`han-trf.cfg` beside the default recipe on 2,000 aclimdb reviews. Run `accuracy.py` first, for that model.

The encoder is slow on a CPU, so both are tested on a sample. Times are CPU seconds.
"""

import json
import random
import time

import numpy as np
import peers
import spacy
from accuracy_table import paired_interval
from common import arguments, markdown, train_ours
from tasks import load_task

EMBED = "components.textcat.model.embed"

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--frozen", action="store_true")
    parser.add_argument("--test-size", type=int, default=2000)
    args = parser.parse_args()
    task, default = load_task(args.data, "aclimdb-2000"), args.work / "accuracy" / "aclimdb-2000" / "default"
    test = random.Random(0).sample(task.test, args.test_size)
    name = f"{args.encoder.rpartition('/')[2]}-{'frozen' if args.frozen else 'tuned'}"
    overrides = {f"{EMBED}.name": args.encoder, f"{EMBED}.frozen": args.frozen}
    began = time.process_time()
    ours = train_ours(task.train, task.dev, args.work / "transformer" / name, config="han-trf", overrides=overrides)
    models = {
        "default": (default / "model-best", json.loads((default / "result.json").read_text())["training_seconds"]),
        name: (ours, time.process_time() - began),
    }
    rows, counts = [], []
    for name, (folder, seconds) in models.items():
        predict, began = peers.pipeline_predictor(task, spacy.load(folder)), time.process_time()
        counts.append(peers.f1_counts(predict([row["text"] for row in test]), peers.truth_matrix(task, test)))
        speed, score = len(test) / (time.process_time() - began), np.divide(*counts[-1].sum(0))
        size = peers.folder_size(folder) / 1e6
        rows.append([name, f"{100 * score:.1f}", f"{seconds:.0f}", f"{speed:.0f}", round(size)])
    print(markdown(["recipe", "accuracy", "training, s", "docs/s", "MB"], rows))
    print("The default's lead, 95%: {:+.1f} to {:+.1f}".format(*paired_interval(*counts)))
