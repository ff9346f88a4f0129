"""One prediction from a trained model, with the sentence and words that it attended to most."""

import sys

import spacy

TEXT = (
    "I saw this on a wet Sunday with my sister. The story follows a lighthouse keeper and his daughter. "
    "It is beautifully acted, and the last half hour is simply superb. We took the bus home."
)

doc = spacy.load(sys.argv[1])(TEXT)
words = sorted(doc, key=lambda token: token._.attention, reverse=True)[:5]
print(f"\n{TEXT}\n")
print("Scores:      ", ", ".join(f"{label} {score:.1%}" for label, score in doc.cats.items()))
print("Top sentence:", max(doc.sents, key=lambda sentence: sentence._.attention).text)
print("Top words:   ", ", ".join(f"{token.text} {token._.attention:.0%}" for token in words))
