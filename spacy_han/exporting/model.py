"""A whole classifier as a graph. docs/export.md has its inputs and outputs, which are format 1."""

from typing import Any

import numpy as np
from onnx import ModelProto, helper

from ..decisions.calibration import Calibration
from ..decisions.confidence import FOREIGN_FROM, FOREIGN_LOG_ODDS_PER_SPREAD, LOG_ODDS_PER_SPREAD, LOG_ODDS_RANGE
from ..errors import HanError
from ..labels.space import LabelSpace
from ..model.branches.network import NetworkBranch, NetworkSettings
from ..model.branches.ngrams import NGramBranch
from ..model.embeddings.characters import CharPinyinSettings
from ..model.embeddings.tok2vec import Tok2VecSettings
from ..model.embeddings.words import WordSettings
from ..pipeline.components import Component
from .graph import Graph, Value
from .networks import network_logits
from .ngrams import ngram_logits
from .text import TextGraph

FORMAT = 1


def check_exportable(component: Component) -> None:
    settings, branches = component.shim.settings, component.classifier.branches
    network = next(one for one in settings.branches if isinstance(one, NetworkSettings))
    embed, distil = network.embed, "Distil it with `spacy han distill`, and export the student."
    again = "Train it again with `spacy han train` and the default config, or distil it, and export that."
    obstacles = [
        (
            not all(isinstance(one, NetworkBranch | NGramBranch) for one in branches),
            "its encoder or other added branch",
            distil,
        ),
        (isinstance(embed, Tok2VecSettings), "its tok2vec layer", distil),
        (not isinstance(embed, WordSettings | CharPinyinSettings), "its transformer embedding", distil),
        (not settings.token_type.from_text, "spaCy's tokens and sentences, which it reads (own_tokens = false)", again),
        (getattr(embed, "combine", "") == "sequence", 'its pinyin with combine = "sequence"', again),
        (getattr(network, "pooling", "attention") != "attention", "its mean or max pooling", again),
        (
            any(k.startswith("spare_") and v > 1 for k, v in component.classifier.vocabulary.states.items()),
            "its hashed tables",
            again,
        ),
    ]
    for applies, part, cure in obstacles:
        if applies:
            raise HanError(f"This model cannot be exported, because the graph cannot hold {part}. {cure}")


def build_model(component: Component, small: bool) -> ModelProto:
    graph = Graph()
    labels = len(component.labels)
    utf8, lengths = Value(graph, "utf8", np.uint8), Value(graph, "lengths", np.int64)
    text = TextGraph(utf8, lengths, component.shim.settings.fold_unicode is not False, component.classifier.script)
    parts: list[tuple[Value, Value | None]] = []
    for branch in component.classifier.branches:
        if isinstance(branch, NetworkBranch):
            logits, attention = network_logits(branch, text, small)
            parts.append((logits, None))
        elif isinstance(branch, NGramBranch):
            parts.append(ngram_logits(branch, text, small))
    scores, confidence, decided, chosen = _decide(component.classifier.calibration, component.space, parts)
    filled = text.documents.lengths > 0
    names = graph.Constant(value_strings=[name.encode() for name in component.labels], dtype=object)
    outputs: dict[str, Any] = {
        "labels": (names, [labels]),
        "scores": (graph.Where(filled.column, scores.to(np.float32), 0)[:-1], ["texts", labels]),
        "confidence": (graph.Where(filled, confidence.to(np.float32), 0)[:-1], ["texts"]),
        "decided": ((decided & filled)[:-1], ["texts"]),
        "chosen": ((chosen & (decided & filled).column)[:-1], ["texts", labels]),
        "attention": (attention[:-1], ["tokens"]),
        "spans": (text.spans[:-1], ["tokens", 2]),
    }
    model = graph.finish({utf8: ["bytes"], lengths: ["texts"]}, outputs)
    helper.set_model_props(model, {"format": str(FORMAT)})
    return model


def _decide(calibration: Calibration, space: LabelSpace, parts: list[Any]) -> tuple[Value, Value, Value, Value]:
    """`Calibration.decide`. Double precision keeps the log odds of a probability near 1."""
    graph = parts[0][0].graph
    threshold = calibration.abstention.threshold if calibration.abstention else 0
    logits = graph.Sum(*(own * weight for (own, _), weight in zip(parts, calibration.mix.tolist())))
    logits = (logits + calibration.offsets).to(float)
    scores = graph.Softmax(logits, axis=1) if space.exclusive else graph.Sigmoid(logits)

    def confidence_of(probability: Value, among: int) -> Value:
        if (shift := _familiarity_shift(calibration, among, [own for _, own in parts])) is None:
            return probability
        log_odds = graph.Log(probability / graph.Max(1 - probability, 0))
        return graph.Sigmoid(graph.Clip(log_odds, *LOG_ODDS_RANGE) + shift)

    chosen, probability = _predict(space, scores)
    confidence = confidence_of(probability, len(space))
    for nodes, members in space.parents:
        sums = scores @ members
        own = confidence_of(sums.reduce("Max", 1), len(nodes))
        takes_over = (confidence < threshold) & (own >= threshold)
        leaves = graph.constant(members.T > 0)[graph.ArgMax(sums, axis=1, keepdims=0)]
        chosen = takes_over.column & leaves | ~takes_over.column & chosen
        confidence = graph.Where(takes_over, own, confidence)
    return scores, confidence, confidence >= threshold, chosen


def _predict(space: LabelSpace, scores: Value) -> tuple[Value, Value]:
    """`LabelSpace.predict`, and the probability of what it chooses."""
    graph = scores.graph
    rounded = scores.to(np.float32)
    if not space.exclusive:
        chosen = rounded >= space.threshold
        return chosen, graph.Exp(graph.Log(graph.Where(chosen, scores, 1 - scores)).reduce("Sum", 1))
    if space.rules.metric == "mae" and space.numbers is not None:
        order = np.argsort(space.numbers, kind="stable")
        past_half = (graph.Gather(rounded, order, axis=1).cumsum(1) >= 0.5).to(np.float32)
        best = graph.constant(order)[graph.ArgMax(past_half, axis=1)]
    else:
        best = graph.ArgMax(rounded, axis=1)
    chosen = best.equals(np.arange(len(space)))
    return chosen, (scores * chosen.to(float)).reduce("Sum", 1)


def _familiarity_shift(calibration: Calibration, labels: int, familiarity: list[Value | None]) -> Any:
    """As in `confidences`. The network has no familiarity, and so shifts nothing."""
    if calibration.familiarity is None:
        return None
    shift: Any = 0.0
    for own, median, spread, trust in zip(familiarity, *calibration.familiarity, calibration.prior):
        if own is not None:
            spreads = (own - median) / spread
            per_spread = float(LOG_ODDS_PER_SPREAD * np.log(max(2, labels)) * trust)
            foreign = own.graph.Min(spreads + FOREIGN_FROM, 0) * FOREIGN_LOG_ODDS_PER_SPREAD
            shift = own.graph.Min(spreads, 1) * per_spread + foreign + shift
    return shift
