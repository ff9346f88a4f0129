"""Turns own tokens into an encoder's word pieces and windows in a graph, as `text/wordpieces.py` does.

The tables come from asking the tokenizer itself about each code point.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from itertools import chain
from typing import Any
from unicodedata import ucd_3_2_0

import numpy as np

from ..text.character_kinds import BEYOND, Folding
from ..text.tokens import CODE_POINTS, encode
from ..text.wordpieces import WordPieces
from .graph import Turn, Value
from .runs import Block, Runs, follow
from .tables import KeyedTables, by_code_point
from .text import TextGraph, replace_each

# What a character is to the pre-tokeniser: a separator, a part of a word, or a word by itself, as a comma can be.
_SPACE, _PLAIN, _ALONE = range(3)
_NORMALIZERS = {"BertNormalizer", "Precompiled", "Lowercase", "StripAccents", "NFC", "NFD", "NFKC", "NFKD"}
_SPLITTERS = {
    "WordPiece": [["BertPreTokenizer"]],
    "Unigram": [["WhitespaceSplit", "Metaspace"], ["Metaspace"]],
}
_LONGEST_PIECE = 48
_FACTORS = np.array(
    [int.from_bytes(blake2b(bytes([i]), digest_size=5).digest()) >> 5 for i in range(_LONGEST_PIECE + 1)]
)
_CONTINUES = _FACTORS[-1]
_MOST_MARKS_COMPOSED = 3
_UNKNOWN_PENALTY = 10.0  # The tokenizers library gives Unigram this penalty.
_CELLS = 8192


@dataclass
class Stream:
    """A flat sequence of characters or of word pieces."""

    values: Value
    tokens: Value
    """The token that each value came from."""

    def __getitem__(self, places: Any) -> "Stream":
        return Stream(self.values[places], self.tokens[places])


def _steps(part: dict[str, Any] | None) -> list[dict[str, Any]]:
    """Return the steps of a tokenizer's normaliser or pre-tokeniser as a flat list."""
    inner = part and (part.get("normalizers") or part.get("pretokenizers"))
    return [step for child in inner for step in _steps(child)] if inner else [part] if part else []


def why_not(definition: str) -> str | None:
    """Name the part of a tokenizer that the graph cannot hold, or return None."""
    parts = json.loads(definition)
    model = parts["model"]
    if model["type"] not in _SPLITTERS or model.get("byte_fallback"):
        return f"its {'byte-level ' * bool(model.get('byte_fallback'))}{model['type']} tokenizer"
    splitters = _steps(parts["pre_tokenizer"])
    is_usual = all(step.get("split", True) and step.get("prepend_scheme") != "never" for step in splitters)
    if [step["type"] for step in splitters] not in _SPLITTERS[model["type"]] or not is_usual:
        return "its tokenizer's way of splitting words"
    if unknown := {step["type"] for step in _steps(parts["normalizer"])} - _NORMALIZERS - {"Strip", "Replace"}:
        return f"its tokenizer's {min(unknown)} normaliser"
    if added := [token["content"] for token in parts["added_tokens"] if not token["special"]]:
        return f"the tokens that were added to its tokenizer, such as {added[0]!r}"
    if max(len(piece if isinstance(piece, str) else piece[0]) for piece in model["vocab"]) > _LONGEST_PIECE:
        return f"its tokenizer's pieces of over {_LONGEST_PIECE} characters"
    return None


def word_pieces(pieces: WordPieces, text: TextGraph, *, lower_case: bool, composes: bool) -> Stream:
    """Return the ids of the texts' word pieces. One more piece, of a token past the last, ends them.

    `composes` says whether the tokens are put in NFC first.
    """
    graph = text.graph
    parts = json.loads(pieces.tokenizer.to_str())
    steps = json.dumps([parts["normalizer"], parts["pre_tokenizer"]])
    forms, kinds = _character_tables(steps, lower_case)
    characters = Stream(text.codes, text.tokens.owners)
    normalizer = pieces.tokenizer.normalizer
    # A table of single characters cannot join e and its accent into é. That is done first, if the normaliser keeps é
    # and either the tokens are read in NFC or the normaliser would join them itself.
    accented = [normalizer.normalize_str(form) if normalizer else form for form in ("\xe9", "e\u0301")]
    if "\xe9" in accented[0].lower() and (composes or accented[0] == accented[1]):
        characters = _composed(characters)
    characters, opens_text = _with_spaces(characters, text)
    codes, origins, _ = replace_each(forms, characters.values, Runs.of_lengths(characters.values.length))
    characters = Stream(codes, characters.tokens[origins])
    texts = opens_text.to(np.int64).cumsum()[origins]
    kind = by_code_point(kinds, codes)
    before = graph.Where(texts > texts.previous, _SPACE, kind.previous)
    visible = (kind > _SPACE).nonzero
    opens = ~(kind.equals(_PLAIN) & before.equals(_PLAIN))
    if parts["model"]["type"] == "WordPiece":
        return _longest_first(parts["model"], characters[visible], Runs.of_opens(opens[visible]))
    mark = ord(_steps(parts["pre_tokenizer"])[-1]["replacement"])
    return _likeliest(parts["model"], _with_marks(characters[visible], opens[visible], mark), mark)


def _code_points() -> Iterator[range]:
    """Yield ranges of code points for which the first stands for all.

    An assigned code point is a range by itself. Past the assigned ones, a block's code points are all alike.
    """
    for first in range(0, CODE_POINTS, 128):
        is_varied = first < 0x33500 or 0xE0000 <= first < 0xE0200
        if not 0xD800 <= first < 0xE000:
            yield from (
                (range(code, code + 1) for code in range(first, first + 128))
                if is_varied
                else [range(first, first + 128)]
            )


@cache
def _character_tables(steps: str, lower_case: bool) -> tuple[Folding, np.ndarray]:
    """Return what the normaliser makes of each code point, and each code point's kind to the pre-tokeniser."""
    from tokenizers import Tokenizer

    normalizer, splitter = json.loads(steps)
    model = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    tokenizer = Tokenizer.from_str(json.dumps({"normalizer": normalizer, "pre_tokenizer": splitter, "model": model}))
    normalize: Callable[[str], str] = tokenizer.normalizer.normalize_str if normalizer else str
    mark = _steps(splitter)[-1].get("replacement", "")
    keeps_spaces = mark and len(_steps(splitter)) == 1
    starts = np.zeros(CODE_POINTS, np.int32)
    lengths = np.ones(CODE_POINTS, np.uint8)
    kinds = np.full(CODE_POINTS, _PLAIN, np.int8)
    forms = ["\0"]
    size = 1
    for block in _code_points():
        span = slice(block.start, block.stop)
        character = chr(block.start)
        # Each character is tried between two zeros, so that it is not stripped as the edge of a text.
        form = normalize(f"0{character.lower() if lower_case else character}0")[1:-1]
        form = form.replace(" ", mark) if keeps_spaces else form
        if form != character:
            starts[span] = size if form else 0
            lengths[span] = len(form)
            forms.append(form)
            size += len(form)
        if character != mark and not character.isalpha():
            # By BERT's rules, "050" is one word, "0 0" is two and "0,0" is three.
            words = len(tokenizer.pre_tokenizer.pre_tokenize_str(f"0{character}0"))
            kinds[span] = {1: _PLAIN, 2: _SPACE, 3: _ALONE}[words]
    return Folding(starts, lengths, encode("".join(forms))), kinds


@cache
def _composition() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each code point's combining class, the pairs that compose, and what they make, by Unicode 3.2.

    A pair is its first code point * 2 ** 21 + its second. The last array starts with a 0, for any other pair.
    """
    classes = np.array([ucd_3_2_0.combining(chr(code)) for code in range(2 * BEYOND)], np.int16)
    pairs: dict[int, int] = {}
    for code in chain(range(0xC0, 0x3400), range(0xAC00, 0xD7A4)):
        decomposed = ucd_3_2_0.normalize("NFD", chr(code))
        if len(decomposed) > 1 and ucd_3_2_0.normalize("NFC", decomposed) == chr(code):
            first = ucd_3_2_0.normalize("NFC", decomposed[:-1])
            pairs |= {ord(first) << 21 | ord(decomposed[-1]): code} if len(first) == 1 else {}
    return classes, np.array(list(pairs)), np.array([0, *pairs.values()], np.int32)


def _composed(characters: Stream) -> Stream:
    """Put decomposed characters in NFC, within each token."""
    graph = characters.values.graph
    classes, pairs, composites = _composition()
    tables = KeyedTables(graph, pairs, small=False)

    def clusters_of(stream: Stream) -> tuple[Value, Runs]:
        """Return each character's combining class, and the runs of a base character with its marks."""
        combining = by_code_point(classes, stream.values)
        numbers = stream.tokens + 1  # From 1, because `previous` gives the first entry a neighbour of 0.
        starts_token = numbers > numbers.previous
        return combining, Runs.of_opens(combining.equals(0) | starts_token)

    def compose(_: Value, codes: Value, tokens: Value) -> Turn:
        """Compose each base with the first character that it can take in."""
        combining, clusters = clusters_of(Stream(codes, tokens))
        # For each character, the place of the base whose cluster holds the character before it.
        bases = clusters.spread(clusters.starts).previous
        # By Unicode's rule, a character can join a base that it directly follows, or across marks of a lower class.
        is_free = (bases + 1).equals(codes.indexes) | (combining.previous < combining)
        made = tables.take(composites, tables.find(codes[bases] * 2**21 + codes)).to(np.int64)
        fits = (made > 0) & is_free & tokens[bases].equals(tokens) & (codes.indexes > 0)
        absent = codes.length
        # For each base, the place of the first character that fits it, or `absent`.
        firsts = graph.Expand(absent, absent).scatter(bases, graph.Where(fits, codes.indexes, absent), "min")
        is_taken = firsts[bases].equals(codes.indexes)
        kept = (~is_taken).nonzero
        return Turn(None, [graph.Where(firsts < absent, made.pad(0, 1)[firsts], codes)[kept], tokens[kept]])

    combining, clusters = clusters_of(characters)
    _, order = (clusters.owners * 256 + combining).sort()
    ordered = characters[order]
    return Stream(*graph.loop(graph.constant(_MOST_MARKS_COMPOSED), [ordered.values, ordered.tokens], compose))


def _with_spaces(characters: Stream, text: TextGraph) -> tuple[Stream, Value]:
    """Put a space after each token that had any whitespace, and end the characters with a text of one letter.

    Return the new characters, and a mask of each text's start.
    """
    graph = text.graph
    codes = characters.values.pad(0, 1, ord("a"))
    tokens = characters.tokens.append(text.documents.total)
    # `previous` is 0 for the first entry, so adding 1 lets token 0 count as a change.
    opens_token = tokens + 1 > (tokens + 1).previous
    opens_text = opens_token & text.documents.firsts.append(np.array([True]))[tokens]
    has_space = opens_token & ~opens_text & ~text.is_glued.append(np.array([True]))[tokens]
    spaced = Runs.of_lengths(has_space.to(np.int64) + 1)
    is_space = spaced.room > 1
    with_spaces = Stream(
        graph.Where(is_space, ord(" "), spaced.spread(codes)), spaced.spread(tokens) - is_space.to(np.int64)
    )
    return with_spaces, spaced.spread(opens_text)


def _with_marks(characters: Stream, opens: Value, mark: int) -> Stream:
    """Start each word with the mark that stands for a space."""
    marked = Runs.of_lengths((opens & ~characters.values.equals(mark)).to(np.int64) + 1)
    repeated = characters[marked.owners]
    return Stream(opens.graph.Where(marked.room > 1, mark, repeated.values), repeated.tokens)


def _keys(pieces: Sequence[str]) -> np.ndarray:
    return np.array([(encode(piece) + 1) @ _FACTORS[: len(piece)] for piece in pieces], np.int64)


class _Vocabulary:
    """A tokenizer's pieces, which a graph looks up by the keys of their characters."""

    def __init__(self, like: Value, keys: np.ndarray, ids: np.ndarray, longest: int) -> None:
        keys, places = np.unique(keys[::-1], return_index=True)  # Of two equal pieces, the later one counts.
        self.tables = KeyedTables(like.graph, keys, small=False)
        self.ids = np.append(-1, ids[::-1][places]).astype(np.int32)
        self.longest = longest

    def find(self, padded: Value, positions: Value, room: Value, offset: Value | None = None) -> Value:
        """Return [positions, longest]: the id of the piece of each length that starts at each position, or -1.

        `padded` has the code points, and `room` how many are left in each position's word. `offset` is added to keys.
        """
        graph = padded.graph
        steps = np.arange(self.longest)
        keys = ((padded[positions.column + steps] + 1) * _FACTORS[: self.longest]).cumsum(-1)
        slots = self.tables.find((keys if offset is None else keys + offset.column).reshape(-1))
        ids = self.tables.take(self.ids, slots).to(np.int64).reshape(-1, self.longest)
        return graph.Where(room.column > steps, ids, -1)


def _longest_first(model: dict[str, Any], characters: Stream, words: Runs) -> Stream:
    """Cut words into pieces by WordPiece. A word that it cannot spell, or that is too long, is one unknown piece."""
    graph = words.total.graph
    prefix = model["continuing_subword_prefix"]
    starting = model["vocab"]
    continuing = {
        piece[len(prefix) :]: i for piece, i in starting.items() if piece.startswith(prefix) and piece != prefix
    }
    # A piece such as "##ing" has the key of "ing" plus _CONTINUES, which is added for every place inside a word.
    keys = np.append(_keys(list(starting)), _keys(list(continuing)) + _CONTINUES)
    ids = np.array([*starting.values(), *continuing.values()])
    vocabulary = _Vocabulary(words.total, keys, ids, max(map(len, starting)))
    padded = characters.values.pad(0, vocabulary.longest)
    room = words.room
    offsets = graph.Where(words.firsts, 0, _CONTINUES)

    def match(turn: Value) -> Turn:
        part = slice(turn.reshape(1) * _CELLS, (turn.reshape(1) + 1) * _CELLS)
        candidates = vocabulary.find(padded, room.indexes[part], room[part], offsets[part])
        best = graph.ArgMax((candidates >= 0).to(np.float32), axis=1, select_last_index=1)
        return Turn(None, [], [graph.GatherElements(candidates, best, axis=1).squeeze(1), best.squeeze(1) + 1])

    piece_ids, sizes = graph.loop((words.total + (_CELLS - 1)) // _CELLS, [], match)
    # Every position now has its longest piece. The ones that count are reached by jumping from a word's start.
    reached = follow(graph.Where(sizes < room, room.indexes + sizes, -1), words.firsts)
    is_unknown = words.spread(
        (words.sum(reached & (piece_ids < 0)) > 0) | (words.lengths > model["max_input_chars_per_word"])
    )
    kept = (words.firsts | reached & ~is_unknown).nonzero
    lasts = (room.indexes + graph.Where(is_unknown, room, sizes) - 1)[kept]
    return Stream(graph.Where(is_unknown, starting[model["unk_token"]], piece_ids)[kept], characters.tokens[lasts])


def _likeliest(model: dict[str, Any], characters: Stream, mark: int) -> Stream:
    """Cut words into pieces by Unigram, with Viterbi's algorithm over words side by side.

    Unknown characters in a row are one piece.
    """
    graph = characters.values.graph
    words = Runs.of_opens(characters.values.equals(mark))
    pieces, scores = zip(*model["vocab"])
    vocabulary = _Vocabulary(words.total, _keys(pieces), np.arange(len(pieces)), max(map(len, pieces)))
    longest = vocabulary.longest
    padded = characters.values.pad(0, longest)
    room = words.room
    # Each piece's score by id, in the tokenizer's own precision so that ties fall alike. The last two entries are for
    # an unknown character and for no piece.
    table = graph.constant([*scores, min(scores) - _UNKNOWN_PENALTY, -np.inf])
    unknown = len(scores)

    def read(block: Block) -> tuple[list[Value], list[Value]]:
        positions = block.positions.transpose(1, 0)
        shape = block.starts.length.append(np.array([longest]))

        def step(turn: Value, here: Value, ahead: Value, choices: Value) -> Turn:
            """Take one step of Viterbi's algorithm in every word.

            `ahead` has the best score so far for each next position, and `choices` its last piece and size.
            """
            candidates = vocabulary.find(padded, positions[turn], room[positions[turn]])
            candidates = graph.Where((candidates < 0) & (np.arange(longest) == 0), unknown, candidates)
            through = here + table[candidates]
            choices = graph.Where(through > ahead, candidates * (longest + 1) + np.arange(1, longest + 1), choices)
            ahead = graph.Max(through, ahead)
            rest = np.arange(1, longest)
            carried = [
                ahead.take([0], 1),
                ahead.take(rest, 1).pad(0, 1, -np.inf, 1),
                choices.take(rest, 1).pad(0, 1, axis=1),
            ]
            return Turn(None, carried, stacked=[choices.take(0, 1)])

        start = [block.starts.length.filled(0, float).column, shape.filled(-np.inf, float), shape.filled(0)]
        return [], [graph.loop(block.steps, start, step)[-1].transpose(1, 0)]

    (choices,) = words.map(read, _CELLS)
    # A choice is id * (longest + 1) + size, for the best piece that ends at a position. They are followed backwards.
    sizes = choices % (longest + 1)
    ends = follow(graph.Where(sizes <= words.places, room.indexes - sizes, -1), room.equals(1)).nonzero
    ids = (choices // (longest + 1))[ends]
    is_unknown = ids.equals(unknown) | ids.equals(model["unk_id"])
    is_followed = is_unknown[1:].append(np.array([False])) & (room[ends] > 1)
    kept = (~(is_unknown & is_followed)).nonzero
    return Stream(graph.Where(is_unknown, model["unk_id"], ids)[kept], characters.tokens[ends[kept]])


def start_and_end(pieces: WordPieces, stream: Stream, text: TextGraph) -> Stream:
    """Return the pieces that an encoder reads of each text, which may leave out a long one's middle."""
    if not pieces.tail:
        return stream
    texts, _ = _cut_by(stream, text.documents)
    return stream[((texts.places < pieces.head) | (texts.room <= pieces.tail)).nonzero]


def _cut_by(stream: Stream, tokens: Runs) -> tuple[Runs, Value]:
    """Return the pieces cut as their tokens are, and the number of the run that each piece is in."""
    owners = tokens.owners.append(tokens.starts.length)[stream.tokens]
    return Runs.of_opens(owners + 1 > (owners + 1).previous), owners


def windows_of(pieces: WordPieces, stream: Stream, text: TextGraph) -> tuple[Runs, Value]:
    """Return the pieces cut into windows of whole sentences, and each window's text.

    A sentence that is longer than a window is cut. The last window belongs to no text.
    """
    graph = text.graph
    sentences, _ = text.sentences(None)

    texts, owners = _cut_by(stream, text.documents)
    by_sentence, _ = _cut_by(stream, sentences)
    places = stream.values.indexes
    # Each piece jumps to where the next window would start if one began at it: the last sentence start in reach, or
    # else a full window on. -1 means that the rest of the text fits.
    furthest = (places + pieces.room).at_most(stream.values.length - 1)
    boundary = by_sentence.spread(by_sentence.starts)[furthest]
    jumps = graph.Where(texts.room > pieces.room, graph.Where(boundary > places, boundary, furthest), -1)
    windows = Runs.of_opens(follow(jumps, texts.firsts))
    return windows, owners[windows.starts]
