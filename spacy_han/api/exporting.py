"""`export`."""

from os import PathLike
from pathlib import Path

from .._util.files import check_replaceable, replacing
from ..errors import HanError, log, require_extra
from ..pipeline.components import find_classifier
from ..pipeline.loading import Model, load_pipeline
from .boundary import user_errors

_TOLERANCE, _SMALL_TOLERANCE = 1e-4, 0.2
_USAGE = """Use it anywhere that ONNX Runtime runs. In Python:

    import numpy as np, onnxruntime
    session = onnxruntime.InferenceSession({path!r})
    text = "Your text.".encode()
    inputs = {{"utf8": np.frombuffer(text, np.uint8), "lengths": np.array([len(text)], np.int64)}}
    labels, scores = session.run(["labels", "scores"], inputs)
    print(labels[scores[0].argmax()])"""


def export(
    nlp: Model, output: str | PathLike, *, small: bool = False, force: bool = False, component: str | None = None
) -> None:
    """Write a classifier as one ONNX file, which takes UTF-8 and gives scores, decisions and attention.

    nlp: A pipeline, its folder, or its installed name.
    small: Whether to store the tables in fewer bits. Scores then differ a little from the pipeline's.
    force: Whether `output` may replace a file that is no export.
    component: The classifier's name, if the pipeline has several.
    """
    for module in "onnx", "onnxruntime":
        require_extra(module, "onnx", "Exporting")
    from ..exporting.checking import largest_difference, open_session, sample_texts
    from ..exporting.graph import PRODUCER
    from ..exporting.model import build_model, check_exportable

    with user_errors():
        if (path := Path(output)).suffix.lower() != ".onnx":
            raise HanError(f"{path} would hold an ONNX model. End its name in .onnx.")
        if not force:
            check_replaceable(path, lambda path: PRODUCER.encode() in path.read_bytes()[:20])
        pipeline = load_pipeline(nlp)
        classifier = find_classifier(pipeline, component)
        check_exportable(classifier)
        with replacing(path) as draft:
            draft.write_bytes(build_model(classifier, small).SerializeToString())
            texts = sample_texts(pipeline)
            difference = largest_difference(classifier, open_session(draft), texts)
            if not difference <= (_SMALL_TOLERANCE if small else _TOLERANCE):
                cure = "Leave out `small=True`." if small else "Upgrade onnxruntime, and report it if it stays."
                raise HanError(f"The graph differs from the pipeline by {difference:.2g}, so it was not kept. {cure}")
    size = path.stat().st_size / 1e6
    log.info(f"Wrote {path}, {size:.1f} MB. On {len(texts)} trial texts it is within {difference:.1g} of the pipeline.")
    log.info(_USAGE.format(path=str(path)))
