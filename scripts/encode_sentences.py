"""The first half of pretraining: frozen encoders give each sentence, and each common word alone, a vector.

This takes about 5 ms a sentence for English and 15 for Chinese. Finished shards are kept, so a run that was stopped
goes on where it was, and several processes can share the work.
"""

import argparse
import json
from collections import Counter
from functools import cached_property
from hashlib import blake2b
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from tokenizers import Tokenizer
from tqdm import tqdm

from spacy_han._util.files import replacing, write_json
from spacy_han.errors import HanError, require_extra
from spacy_han.io.data import read_unlabelled
from spacy_han.io.options import ReadOptions
from spacy_han.model.pretrained import Encoder, default_encoders, download
from spacy_han.nn.precision import has_bfloat16
from spacy_han.text.characters import read_characters
from spacy_han.text.own_tokens import OwnTokens
from spacy_han.text.script import INSTALLED

SHARD = 10_000
LONGEST = 128
PIECES_AT_ONCE = 1024
MOST_WORDS = 56_000
# A word that the teacher knows as one piece counts this many times more, so that it is listed even if it is rare.
KNOWN_PIECE = 1000
FEWEST_USES = 2
MOST_PAIRS = 40_000

# The mean difference within these pairs is the direction of opinion, which pretraining gives more weight.
OPPOSITES = {
    "en": "good/bad, wonderful/terrible, excellent/awful, delightful/dreadful, impressive/disappointing, "
    "interesting/boring, clever/stupid, pleasant/unpleasant, beautiful/ugly, helpful/useless, a success/a failure, "
    "better/worse",
    "zh": "很好/很差, 很棒/很糟糕, 很满意/很失望, 很有趣/很无聊, 很漂亮/很难看, 很舒服/很难受, 很有用/没有用, "
    "很成功/很失败, 很不错/不好, 令人愉快/令人讨厌",
}
FRAMES = {
    "en": ["It was {}.", "This is {}.", "I found the whole thing {}.", "{}"],
    "zh": ["这个{}。", "我觉得{}。", "总的来说{}。", "{}"],
}


class Teacher:
    def __init__(self, lang: str, names: list[str]) -> None:
        self.lang = lang
        self.names = names

    @cached_property
    def encoders(self) -> list[tuple[Encoder, Tokenizer]]:
        pairs = []
        for encoder in map(download, self.names):
            encoder.model.eval().to(torch.bfloat16 if has_bfloat16() else torch.float32)
            tokenizer = Tokenizer.from_str(encoder.tokenizer)
            tokenizer.no_padding()
            tokenizer.enable_truncation(min(LONGEST, encoder.longest))
            pairs.append((encoder, tokenizer))
        return pairs

    def __call__(self, texts: list[str]) -> np.ndarray:
        """Return [texts, the encoders' widths in all]."""
        if self.lang == "zh":  # The network reads simplified script, and the teacher knows no capitals.
            texts = [INSTALLED.simplify(text).lower() for text in texts]
        return np.hstack([self._encode(encoder, tokenizer, texts) for encoder, tokenizer in self.encoders])

    @torch.inference_mode()
    def _encode(self, encoder: Encoder, tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
        """Texts of one length go together, so nothing is padded."""
        pieces = [encoding.ids for encoding in tokenizer.encode_batch([encoder.usage.prompt + text for text in texts])]
        lengths = np.array(list(map(len, pieces)))
        config = encoder.model.config
        # The Chinese teacher was not trained to pool, and its last layer alone is a poor sentence vector.
        layers = max(1, config.num_hidden_layers // 2) if self.lang == "zh" else 1
        vectors = np.zeros((len(texts), config.hidden_size), np.float16)
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            for batch in np.array_split(rows, -(-len(rows) * length // PIECES_AT_ONCE)):
                states = encoder.model(
                    torch.tensor([pieces[i] for i in batch]), output_hidden_states=True
                ).hidden_states
                means = torch.stack([layer.mean(1, dtype=torch.float32) for layer in states[-layers:]])
                vectors[batch] = means.mean(0).numpy()
        return vectors


def choose_words(sentences: list[str], teacher: Teacher) -> list[str]:
    """Return the words or, for Chinese, the characters and pairs that the table will list."""
    counts: Counter[int] = Counter()
    spellings: dict[int, str] = {}
    for first in range(0, len(sentences), 2 * SHARD):
        tokens = OwnTokens.of_texts(sentences[first : first + 2 * SHARD])
        units = read_characters(tokens).codes if teacher.lang == "zh" else tokens.lower
        keys, places, uses = np.unique(units, return_index=True, return_counts=True)
        counts.update(dict(zip(keys.tolist(), uses.tolist())))
        words = map(chr, keys.tolist()) if teacher.lang == "zh" else map(str.lower, tokens.texts(places))
        spellings.update(zip(keys.tolist(), words))
    if teacher.lang == "en":
        pieces = sorted(piece for piece in teacher.encoders[0][1].get_vocab() if piece.isascii() and piece.isalnum())
        known = dict(zip(OwnTokens.keys_of(pieces), pieces))
        counts.update(dict.fromkeys(known, KNOWN_PIECE))
        spellings |= known
    listed = [spellings[key] for key, uses in counts.most_common(MOST_WORDS) if uses >= FEWEST_USES]
    return listed + choose_pairs(sentences, set(listed)) if teacher.lang == "zh" else listed


def choose_pairs(sentences: list[str], characters: set[str]) -> list[str]:
    """Return the words of two listed characters in jieba's dictionary that it and the sentences find commonest."""
    require_extra("jieba", "jieba", "Pretraining on Chinese")
    import jieba

    jieba.initialize()
    uses = Counter(text[i : i + 2] for text in map(INSTALLED.simplify, sentences) for i in range(len(text) - 1))
    words = {word: count for word, count in jieba.dt.FREQ.items() if len(word) == 2 and count}
    ranked = sorted(words, key=lambda word: -(words[word] ** 0.5) * (uses[word] + 1))
    return list(filter(characters.issuperset, ranked))[:MOST_PAIRS]


def shard_name(teacher: Teacher, texts: list[str]) -> str:
    """The name holds a digest, so that other sentences or another teacher never take a shard for theirs."""
    return blake2b(json.dumps([teacher.lang, teacher.names, texts]).encode(), digest_size=8).hexdigest() + ".npy"


def encode_shard(teacher: Teacher, texts: list[str], path: Path, *, wait: bool) -> None:
    try:
        with FileLock(path.with_suffix(".lock"), timeout=-1 if wait else 0):
            if not path.exists():
                vectors = teacher(texts)
                with replacing(path) as draft, draft.open("wb") as file:
                    np.save(file, vectors)
    except Timeout:
        pass  # Another process has it.


def encode(sentences: list[str], teacher: Teacher, folder: Path) -> None:
    """Write the shards, and then `texts.json`, which lists each kind of text with its shards."""
    pairs = [pair.split("/") for pair in OPPOSITES[teacher.lang].split(", ")] if teacher.lang in OPPOSITES else []
    opposites = [frame.format(word) for frame in FRAMES.get(teacher.lang, ()) for pair in pairs for word in pair]
    kinds = {"sentences": sentences, "words": choose_words(sentences, teacher), "opposites": opposites}
    shards = {kind: [texts[i : i + SHARD] for i in range(0, len(texts), SHARD)] for kind, texts in kinds.items()}
    folder.mkdir(parents=True, exist_ok=True)
    every_shard = [texts for parts in shards.values() for texts in parts]
    for wait in False, True:
        for texts in tqdm(every_shard, "Encoding", unit=" shards", disable=wait or None):
            encode_shard(teacher, texts, folder / shard_name(teacher, texts), wait=wait)
    listing = {
        kind: {"texts": kinds[kind], "shards": [shard_name(teacher, texts) for texts in parts]}
        for kind, parts in shards.items()
    }
    widths = [encoder.model.config.hidden_size for encoder, _ in teacher.encoders]
    write_json(folder / "texts.json", {"lang": teacher.lang, "widths": widths, **listing})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path, help="a text file with one to a line, or any table with a text column")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--lang", default="en")
    parser.add_argument("--encoder", action="append", help="default: the teachers of the shipped weights")
    args = parser.parse_args()
    try:
        records = read_unlabelled([args.sentences], ReadOptions(), None)
        sentences = [record.text for record in records if record.text.strip()]
        if len(sentences) < 2:
            raise HanError(f"{args.sentences} has too few sentences to pretrain on. Give many thousands.")
        encode(sentences, Teacher(args.lang, args.encoder or default_encoders(args.lang)), args.folder)
    except HanError as error:
        parser.exit(1, f"{error}\n")
