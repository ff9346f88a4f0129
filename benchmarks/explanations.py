"""Faithfulness, cost, LIME, and agreement with people's rationales. Run `accuracy.py` first, for its model."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import spacy
from common import arguments, markdown, read, report_ratios, side_by_side, train_ours
from scipy.stats import spearmanr
from spacy.language import Language

from spacy_han import Explanation, explain_many, train
from spacy_han.explanation.faithfulness import keep_tokens, measure_ranking


def rankings(nlp: Language, texts: list[str], label: str | None = None) -> tuple[list[Explanation], dict[str, list]]:
    found, rng = explain_many(nlp, texts, label), np.random.default_rng(0)
    return found, {
        "random": [rng.random(len(one.doc)) for one in found],
        "attention": [one.attention for one in found],
        "gradient": [one.token_scores for one in found],
        "integrated": [one.token_scores for one in explain_many(nlp, texts, label, method="integrated")],
    }


def faithfulness(nlp: Language, data: Path, work: Path, corpus: str = "aclimdb", count: int = 1000) -> None:
    found, ranked = rankings(nlp, [row["text"] for row in read(data, corpus, "test", count)])
    rows = [
        [name, *(f"{value:.3f}" for value in measure_ranking(nlp, found, r).values())] for name, r in ranked.items()
    ]
    print(markdown(["ranking", "comprehensiveness", "sufficiency"], rows))


def few(nlp: Language, data: Path, work: Path) -> None:
    """The same for a model with an encoder branch."""
    faithfulness(train(read(data, "few/sst2", "train"), config="few"), data, work, "few/sst2", 200)


def cost(nlp: Language, data: Path, work: Path) -> None:
    texts = [row["text"] for row in read(data, "aclimdb", "test", 3072)]
    for title, inputs in ("raw text", texts), ("tokenised Docs", [nlp.make_doc(text) for text in texts]):
        list(map(nlp.make_doc, texts))  # So that neither side pays for the tokenizer's cache.
        contenders: dict[str, Callable] = {
            "explain_many": lambda part: explain_many(nlp, part),
            "nlp.pipe": lambda part: list(nlp.pipe(part, batch_size=64)),
        }
        report_ratios(title, side_by_side(contenders, [inputs[i::6] for i in range(6)]), 512, "docs")


def attention(nlp: Language, data: Path, work: Path) -> None:
    """How well attention ranks the words and the sentences of news articles by the size of their evidence."""
    model = train(read(data, "hyperpartisan", "train"))
    by_word, by_sentence = [], []
    for why in explain_many(model, [row["text"] for row in read(data, "hyperpartisan", "test")]):
        is_word = [not token.is_space for token in why.doc]
        by_word.append(spearmanr(why.attention[is_word], np.abs(why.token_scores[is_word])).statistic)
        if len(why.sentences) > 2:
            weights = [why.attention[span.start : span.end].sum() for span in why.sentences]
            by_sentence.append(spearmanr(weights, np.abs(why.sentence_scores)).statistic)
    print(f"Median rank correlation: words {np.median(by_word):.2f}, sentences {np.median(by_sentence):.2f}")


def lime_scores(nlp: Language, found: Explanation) -> np.ndarray:
    """LIME's own sampling and regression, over the same tokens. Its samples skip the tokenizer."""
    from lime.lime_text import LimeTextExplainer

    def classify(samples: list[str]) -> np.ndarray:
        docs = (keep_tokens(found.doc, np.array(sample.split(), dtype=int)) for sample in samples)
        return np.array([[doc.cats[found.label]] for doc in nlp.pipe(docs)])

    places = " ".join(map(str, range(len(found.doc))))
    explainer = LimeTextExplainer(feature_selection="none", random_state=0)
    scores = np.zeros(len(found.doc))
    for place, weight in explainer.explain_instance(places, classify, labels=[0], num_samples=1000).as_list(0):
        scores[int(place)] = weight
    return scores


def lime(nlp: Language, data: Path, work: Path) -> None:
    texts = [row["text"] for row in read(data, "aclimdb", "test", 1000)[:100]]
    explain_many(nlp, texts[:2])
    began = time.process_time()
    found = explain_many(nlp, texts)
    middle = time.process_time()
    theirs = [lime_scores(nlp, one) for one in found]
    seconds = {"LIME": time.process_time() - middle, "gradient": middle - began}
    report_ratios("100 reviews, in CPU time", seconds, 100, "docs")
    for name, ranking in ("LIME", theirs), ("gradient", [one.token_scores for one in found]):
        print(name, measure_ranking(nlp, found, ranking))


def rationales(nlp: Language, data: Path, work: Path) -> None:
    """With a model trained on that corpus's labels alone, explaining each review's true label."""
    from sklearn.metrics import average_precision_score

    rows = [{"text": row["text"], "label": row["label"]} for row in read(data, "zaidan_rationales", "train", 1600)]
    nlp, precisions = spacy.load(train_ours(rows[160:], rows[:160], work / "rationales")), {}
    dev = [row for row in read(data, "zaidan_rationales", "dev") if row["rationales"]]
    for label in {row["label"] for row in dev}:
        part = [row for row in dev if row["label"] == label]
        found, ranked = rankings(nlp, [row["text"] for row in part], str(label))
        for i, (row, one) in enumerate(zip(part, found)):
            marked = [any(start <= token.idx < end for start, end in row["rationales"]) for token in one.doc]
            for name, ranking in ranked.items():
                precisions.setdefault(name, []).append(average_precision_score(marked, ranking[i]))
    print(markdown(["ranking", "average precision"], [[name, f"{np.mean(p):.3f}"] for name, p in precisions.items()]))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (faithfulness, attention, few, cost, lime, rationales)}
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    args = parser.parse_args()
    model = spacy.load(args.work / "accuracy" / "aclimdb" / "default" / "model-best")
    for name in args.parts:
        parts[name](model, args.data, args.work)
