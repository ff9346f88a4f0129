"""Classifies texts with an exported model. It needs only onnxruntime and NumPy.

python classify.py model.onnx "The parcel is late."
"""

import json
import sys

import numpy as np
import onnxruntime


def classify(session: onnxruntime.InferenceSession, texts: list[str]) -> list[dict]:
    encoded = [text.encode() for text in texts]
    inputs = {
        "utf8": np.frombuffer(b"".join(encoded), np.uint8),
        "lengths": np.array(list(map(len, encoded)), np.int64),
    }
    labels, *columns = session.run(["labels", "scores", "confidence", "decided", "chosen"], inputs)
    return [
        {
            "chosen": labels[chosen].tolist() if decided else None,
            "confidence": float(confidence),
            "scores": dict(zip(labels, scores.tolist())),
        }
        for scores, confidence, decided, chosen in zip(*columns)
    ]


if __name__ == "__main__":
    for row in classify(onnxruntime.InferenceSession(sys.argv[1]), sys.argv[2:]):
        print(json.dumps(row))
