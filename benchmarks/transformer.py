"""`han-trf.cfg` beside the default recipe on 2,000 aclimdb reviews. Run `accuracy.py` first, for that model.

The encoder is slow on a CPU, so it trains for one epoch and both are tested on a sample. Times are CPU seconds.
"""

import json
import random
import time

import peers
import spacy
from common import arguments, markdown, train_ours
from tasks import load_task

EMBED = "components.textcat.model.embed"

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--frozen", action="store_true")
    parser.add_argument("--test-size", type=int, default=500)
    args = parser.parse_args()
    task, default = load_task(args.data, "aclimdb-2000"), args.work / "accuracy" / "aclimdb-2000" / "default"
    test = random.Random(0).sample(task.test, args.test_size)
    overrides = {f"{EMBED}.name": args.encoder, f"{EMBED}.frozen": args.frozen}
    overrides |= {"training.max_steps": 112, "training.eval_frequency": 112}
    began = time.process_time()
    ours = train_ours(task.train, task.dev, args.work / "transformer", config="han-trf", overrides=overrides)
    models = {
        "han-trf": (ours, time.process_time() - began),
        "default": (default / "model-best", json.loads((default / "result.json").read_text())["training_seconds"]),
    }
    rows = []
    for name, (folder, seconds) in models.items():
        predict, began = peers.pipeline_predictor(task, spacy.load(folder)), time.process_time()
        score = peers.micro_f1(predict([row["text"] for row in test]), peers.truth_matrix(task, test))
        speed = len(test) / (time.process_time() - began)
        rows.append(
            [name, f"{100 * score:.1f}", f"{seconds:.0f}", f"{speed:.0f}", round(peers.folder_size(folder) / 1e6)]
        )
    print(markdown(["recipe", "accuracy", "training, s", "docs/s", "MB"], rows))
