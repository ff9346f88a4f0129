"""Builds the graph of a whole classifier. docs/export.md lists its inputs and outputs."""

from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from ..decisions.calibration import Calibration
from ..decisions.confidence import FOREIGN_FROM, FOREIGN_LOG_ODDS_PER_SPREAD, LOG_ODDS_PER_SPREAD, LOG_ODDS_RANGE
from ..decisions.held_out import Gap
from ..errors import HanError
from ..labels.space import LabelSpace
from ..model.branches.columns import ColumnBranch, columns_of
from ..model.branches.encoder import EncoderBranch, encoder_of
from ..model.branches.network import NetworkSettings
from ..model.branches.network_branch import NetworkBranch
from ..model.branches.ngrams import NGramBranch
from ..model.branches.pretrained_branch import PretrainedBranch
from ..model.embeddings.characters import CharPinyinSettings
from ..model.embeddings.tok2vec import Tok2VecSettings
from ..model.embeddings.transformer import TransformerSettings
from ..model.embeddings.words import WordSettings
from ..pipeline.components import Component
from . import transformers
from .columns import column_inputs, column_logits
from .graph import Graph, Value
from .kernel_heads import pretrained_logits
from .networks import network_outputs
from .ngrams import ngram_logits
from .runs import OneRun, Runs
from .tables import KeyedTables
from .text import (
    DecodedText,
    TextGraph,
    any_characters,
    is_one_short_text,
    is_plain,
    plain_characters,
    without_capitals_marks,
)


def check_exportable(component: Component) -> None:
    """Raise a `HanError` that names a cure if the graph cannot hold some part of the model."""
    settings = component.shim.settings
    classifier = component.classifier
    embed = next(branch for branch in settings.branches if isinstance(branch, NetworkSettings)).embed
    distil = "Distil it with `spacy han distill`, and export the student."
    again = "Train it again with `spacy han train` and the default config, or distil it, and export that."
    is_known = all(
        isinstance(branch, NetworkBranch | NGramBranch | EncoderBranch | ColumnBranch) for branch in classifier.branches
    )
    # A table's "spare" rows take the keys that it does not list. If it has several, a hash chooses among them.
    is_hashed = any(name.startswith("spare_") and rows > 1 for name, rows in classifier.saved_state.states.items())
    obstacles = [
        (not is_known and "its added branch", distil),
        (isinstance(embed, Tok2VecSettings) and "its tok2vec layer", distil),
        (isinstance(embed, TransformerSettings) and "its transformer embedding", distil),
        (not isinstance(embed, WordSettings | CharPinyinSettings) and "its added embedding", distil),
        (
            not settings.token_type.from_text and "spaCy's tokens and sentences, which it reads (own_tokens = false)",
            again,
        ),
        (is_hashed and "its hashed tables", again),
    ]
    if encoder := encoder_of(classifier.branches):
        from . import wordpieces  # It needs the transformers extra.

        for reader in encoder.readers:
            obstacles.append((transformers.why_not(reader.encoder.transformer.config) or False, distil))
            obstacles.append((wordpieces.why_not(reader.state["tokenizer"]) or False, distil))
    for part, cure in obstacles:
        if part:
            raise HanError(f"This model cannot be exported, because the graph cannot hold {part}. {cure}")


def build_model(component: Component, small: bool, metadata: dict[str, str]) -> ModelProto:
    graph = Graph()
    labels = len(component.labels)
    utf8 = Value(graph, "utf8", np.uint8)
    lengths = Value(graph, "lengths", np.int64)
    writer = _Writer(component, graph, small)
    results = (
        writer.any_texts(utf8, lengths) if encoder_of(component.classifier.branches) else writer.by_size(utf8, lengths)
    )
    scores, confidence, decided, chosen, attention, spans = results
    names = graph.Constant(value_strings=[name.encode() for name in component.labels], dtype=object)
    outputs: dict[str, Any] = {
        "labels": (names, [labels]),
        "scores": (scores, ["texts", labels]),
        "confidence": (confidence, ["texts"]),
        "decided": (decided, ["texts"]),
        "chosen": (chosen, ["texts", labels]),
        "attention": (attention, ["tokens"]),
        "spans": (spans, ["tokens", 2]),
        "decided_uint8": (decided.to(np.uint8), ["texts"]),
        "chosen_uint8": (chosen.to(np.uint8), ["texts", labels]),
    }
    model = graph.finish(
        {utf8: ["bytes"], lengths: ["texts"]} | {column: ["texts"] for column in writer.columns}, outputs
    )
    helper.set_model_props(model, metadata)
    return model


class _Writer:
    """Writes the nodes that lead from texts to scores, confidence, decided, chosen, attention and spans."""

    def __init__(self, component: Component, graph: Graph, small: bool) -> None:
        self.component = component
        self.classifier = component.classifier
        self.graph = graph
        self.small = small
        self.folds = component.shim.settings.fold_unicode is not False
        ngrams = (branch for branch in self.classifier.branches if isinstance(branch, NGramBranch))
        self.tables = {branch: KeyedTables(graph, branch.lookup.keys, small) for branch in ngrams}
        branch = columns_of(self.classifier.branches)
        self.columns = column_inputs(branch, graph) if branch else []

    def by_size(self, utf8: Value, lengths: Value) -> list[Value]:
        """Return the outputs, by a path of fewer nodes for one short text, whose time goes to the number of nodes."""
        is_short = is_one_short_text(utf8, lengths)
        if self.classifier.script.is_saved:
            characters = partial(any_characters, utf8, OneRun(utf8.length), self.folds)
        else:
            is_short &= is_plain(utf8)
            characters = partial(plain_characters, utf8)
        return self.graph.choose(
            is_short, lambda: self.answers(characters(), np.array([0])), lambda: self.any_texts(utf8, lengths)
        )

    def any_texts(self, utf8: Value, lengths: Value) -> list[Value]:
        """Return the outputs for any batch of texts. An empty text gets zeros and no decision.

        The branches do not read empty texts. If all are empty, a letter stands in, since some operators refuse an empty
        array.
        """
        graph = self.graph
        # Lengths that are negative or do not add up make this fail, before anything is allocated by them.
        fitting = graph.Where((lengths < 0) | (lengths > utf8.length), utf8.length + 1, lengths)
        data = graph.Reshape(utf8, fitting.pad(0, 1).reduce("Sum", keep=True), allowzero=1)
        # This is [1] if there are no bytes, and otherwise [0]. It is the length of one more text, the stand-in.
        stand_ins = data.length.equals(0).to(np.int64)
        data = data.append(stand_ins.filled(ord("a"), np.uint8))
        read_lengths = lengths.append(stand_ins).at_most(data.length)
        *by_text, attention, spans = self.answers(
            any_characters(data, Runs.of_lengths(read_lengths.where(read_lengths > 0)), self.folds),
            (read_lengths > 0).nonzero,
        )
        filled = lengths > 0
        rows = (read_lengths > 0).to(np.int64).cumsum(exclusive=True)[:-1]
        scores, confidence, decided, chosen = (output[graph.Where(filled, rows, 0)] for output in by_text)
        tokens = attention.length - stand_ins
        return [
            graph.Where(filled.column, scores, 0),
            graph.Where(filled, confidence, 0),
            decided & filled,
            chosen & filled.column,
            attention[:tokens],
            spans[:tokens],
        ]

    def answers(self, characters: DecodedText, rows: Value | np.ndarray) -> list[Value]:
        """Return the outputs for non-empty texts. `rows` has the place of each of them among the graph's inputs."""
        rules = self.classifier.token_type.text_rules
        text = as_written = TextGraph(characters, self.classifier.script, rules)
        # `first_bytes` is None for a text that is known to be ASCII, and so has no marks to drop.
        if rules > 1 and characters.first_bytes:
            text = TextGraph(without_capitals_marks(characters), self.classifier.script, rules)
        parts: list[tuple[Value, Value | None]] = []
        for branch in self.classifier.branches:
            if isinstance(branch, NetworkBranch):
                outputs, attention = network_outputs(branch, text, self.small)
                is_pretrained = isinstance(branch, PretrainedBranch)
                parts.append(pretrained_logits(branch, outputs) if is_pretrained else (outputs, None))  # type: ignore[arg-type]
            elif isinstance(branch, NGramBranch):
                parts.append(ngram_logits(branch, text, self.tables[branch]))
            elif isinstance(branch, EncoderBranch):
                from .encoders import encoder_logits

                parts.append(encoder_logits(branch, as_written, self.small, self.folds))
            elif isinstance(branch, ColumnBranch):
                logits, gaps = (output[rows] for output in column_logits(branch, self.columns))
                parts.append((logits, None))
        calibration = self.classifier.calibration
        scores, confidence, decided, chosen = _decide(calibration, self.component.space, parts)
        if self.columns:
            # As in `Calibration.decide`, a row that lacks too much of its columns is decided only if its text alone
            # gives the same labels.
            alone = _decide(calibration.without_columns, self.component.space, parts)
            text_scores, text_confidence, text_decided, text_chosen = alone
            is_bare = gaps.equals(int(Gap.ALL))
            needs_text = gaps >= int(calibration.smallest_unproven_gap)
            tops = [_predict(self.component.space, side)[0] for side in (scores, text_scores)]
            agrees = tops[0].equals(tops[1]).to(np.float32).reduce("Min", 1) > 0
            scores = self.graph.Where(is_bare.column, text_scores, scores)
            confidence = self.graph.Where(is_bare, text_confidence, confidence)
            is_confirmed = text_decided & (agrees | is_bare)
            decided = needs_text & is_confirmed | ~needs_text & decided
            chosen = needs_text.column & text_chosen | ~needs_text.column & chosen
        if characters.is_blank:
            decided = decided & ~characters.is_blank
        return [
            scores.to(np.float32),
            confidence.to(np.float32),
            decided,
            chosen & decided.column,
            attention,
            text.spans,
        ]


def _decide(calibration: Calibration, space: LabelSpace, parts: list[Any]) -> tuple[Value, Value, Value, Value]:
    """Return the scores, confidence, decided and chosen, as `Calibration.decide` does.

    `parts` has each branch's logits and familiarity. Double precision keeps the log odds of a probability near 1.
    """
    graph = parts[0][0].graph
    threshold = calibration.abstention.threshold if calibration.abstention else 0
    logits = graph.Sum(*(branch_logits * weight for (branch_logits, _), weight in zip(parts, calibration.mix.tolist())))
    logits = (logits + calibration.offsets).to(float)
    scores = graph.Softmax(logits, axis=1) if space.exclusive else graph.Sigmoid(logits)

    def confidence_of(probability: Value, among: int) -> Value:
        if (shift := _familiarity_shift(calibration, among, [familiarity for _, familiarity in parts])) is None:
            return probability
        log_odds = graph.Log(probability / graph.Max(1 - probability, 0))
        return graph.Sigmoid(graph.Clip(log_odds, *LOG_ODDS_RANGE) + shift)

    chosen, probability = _predict(space, scores)
    confidence = confidence_of(probability, len(space))
    # These are a tree's levels, from the deepest up. `members` [labels, nodes] is 1 where a label is under a node.
    for nodes, members in space.parents:
        sums = scores @ members
        parent_confidence = confidence_of(sums.reduce("Max", 1), len(nodes))
        takes_over = (confidence < threshold) & (parent_confidence >= threshold)
        leaves = graph.constant(members.T > 0)[graph.ArgMax(sums, axis=1, keepdims=0)]
        chosen = takes_over.column & leaves | ~takes_over.column & chosen
        confidence = graph.Where(takes_over, parent_confidence, confidence)
    return scores, confidence, confidence >= threshold, chosen


def _predict(space: LabelSpace, scores: Value) -> tuple[Value, Value]:
    """Return a mask of the labels that `LabelSpace.predict` chooses, and the probability of that choice."""
    graph = scores.graph
    rounded = scores.to(np.float32)
    if not space.exclusive:
        chosen = rounded >= space.threshold
        return chosen, graph.Exp(graph.Log(graph.Where(chosen, scores, 1 - scores)).reduce("Sum", 1))
    if space.rules.metric == "mae" and space.numbers is not None:
        # The median minimises the absolute error. It is the first label at which the summed scores reach a half.
        order = np.argsort(space.numbers, kind="stable")
        past_half = (graph.Gather(rounded, order, axis=1).cumsum(1) >= 0.5).to(np.float32)
        best = graph.constant(order)[graph.ArgMax(past_half, axis=1)]
    else:
        best = graph.ArgMax(rounded, axis=1)
    chosen = best.equals(np.arange(len(space)))
    return chosen, (scores * chosen.to(float)).reduce("Sum", 1)


def _familiarity_shift(calibration: Calibration, labels: int, familiarity: list[Value | None]) -> Any:
    """Return what `confidences` adds to the log odds, or None. A branch that has no familiarity shifts nothing."""
    if calibration.familiarity is None:
        return None
    shift: Any = 0.0
    for branch_familiarity, median, spread, trust in zip(familiarity, *calibration.familiarity, calibration.prior):
        if branch_familiarity is not None:
            # This is negative for a text less familiar than the median. Below -FOREIGN_FROM, it costs extra.
            spreads = (branch_familiarity - median) / spread
            per_spread = float(LOG_ODDS_PER_SPREAD * np.log(max(2, labels)) * trust)
            foreign = branch_familiarity.graph.Min(spreads + FOREIGN_FROM, 0) * FOREIGN_LOG_ODDS_PER_SPREAD
            shift = branch_familiarity.graph.Min(spreads, 1) * per_spread + foreign + shift
    return shift
