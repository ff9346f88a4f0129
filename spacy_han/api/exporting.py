"""The `export` function, which writes a classifier as an ONNX file and checks it against the pipeline."""

from pathlib import Path
from typing import Annotated

from spacy.pipeline import TextCategorizer

from ..decisions.confidence import NEVER
from ..errors import HanError, log, require_extra, warn
from ..io.outputs import Outputs
from ..io.records import COLUMN_JOINER
from ..model.branches.columns import columns_of
from ..model.branches.encoder import encoder_of
from ..pipeline.components import find_classifier, later_editors
from ..pipeline.loading import ModelSource, load_pipeline
from ..scoring.scorer import Scorer
from ..training.validation import explain_shortfall
from .calls import public_call
from .options import ComponentName, FilePath, Force, Option

_TOLERANCE = 1e-4
_ENCODER_TOLERANCE = 1e-3
_SMALL_TOLERANCE = 0.2
_USAGE = """Use it anywhere that ONNX Runtime runs. In Python:

    import numpy as np, onnxruntime
    session = onnxruntime.InferenceSession({path!r})
    text = "Your text.".encode()
    inputs = {{"utf8": np.frombuffer(text, np.uint8), "lengths": np.array([len(text)], np.int64)}}
{columns}    labels, chosen, decided = session.run(["labels", "chosen", "decided"], inputs)
    print(labels[chosen[0]].tolist() if decided[0] else "Not sure")"""


@public_call(labels=False)
def export(
    nlp: ModelSource,
    output: FilePath,
    *,
    small: Annotated[bool, Option("Use 8 bits for the tables and any encoder, which moves scores a little.")] = False,
    force: Force = False,
    component: ComponentName = None,
) -> None:
    """Write a classifier as one ONNX file, which takes UTF-8 and gives scores, decisions and attention.

    nlp: A pipeline, its folder, or its installed name.
    """
    for module in "onnx", "onnxruntime":
        require_extra(module, "onnx", "Exporting")
    from ..exporting.checking import largest_difference, sample_texts
    from ..exporting.metadata import describe
    from ..exporting.model import build_model, check_exportable
    from ..exporting.session import open_session

    path = Path(output)
    if path.suffix.lower() != ".onnx":
        raise HanError(f"{path} would hold an ONNX model. End its name in .onnx.")
    outputs = Outputs("export", force=force)
    outputs.claim(path)
    pipeline = load_pipeline(nlp)
    classifier = find_classifier(pipeline, component)
    check_exportable(classifier)
    others = [name for name, pipe in pipeline.pipeline if isinstance(pipe, TextCategorizer) and name != classifier.name]
    others += later_editors(pipeline, classifier.name)
    if others and component is None:
        raise HanError(
            f"The graph would leave out {', '.join(map(repr, others))}, which can change doc.cats too. "
            "Distil the whole pipeline and export the student, "
            f"or give `component={classifier.name!r}` to export that classifier alone."
        )
    scorer = Scorer(pipeline, classifier.name)
    metadata = describe(classifier, scorer.schema, scorer.identity["trained"])
    with outputs.writing(path) as draft:
        draft.write_bytes(build_model(classifier, small, metadata).SerializeToString())
        texts = sample_texts(classifier)
        difference = largest_difference(classifier, open_session(draft), texts)
        tolerance = _ENCODER_TOLERANCE if encoder_of(classifier.classifier.branches) else _TOLERANCE
        if not difference <= (_SMALL_TOLERANCE if small else tolerance):
            cure = "Leave out `small=True`." if small else "Upgrade onnxruntime, and report it if it stays."
            raise HanError(f"The graph differs from the pipeline by {difference:.2g}, so it was not kept. {cure}")
    size = path.stat().st_size / 1e6
    log.info(f"Wrote {path}, {size:.1f} MB. On {len(texts)} trial texts it is within {difference:.1g} of the pipeline.")
    abstention = classifier.classifier.calibration.abstention
    if abstention and abstention.threshold >= NEVER:
        problem, cure = explain_shortfall(
            classifier.classifier.calibration, Path(nlp) if isinstance(nlp, str | Path) else None
        )
        warn(f"{problem}, so this model abstains on every text. {cure}")
    if scorer.schema and len(scorer.schema.text) > 1:
        log.info(
            f"Its text is {' and '.join(map(repr, scorer.schema.text))}, joined by a blank line: {COLUMN_JOINER!r}."
        )
    branch = columns_of(classifier.classifier.branches)
    lines = (
        f"    inputs[{'column_' + column.name!r}] = "
        + ("np.array([np.nan], np.float32)" if column.reader.kind == "numbers" else 'np.array([""])')
        for column in (branch.encoding.columns if branch else ())
    )
    log.info(
        _USAGE.format(path=str(path), columns="".join(f"{line}  # Missing. Put in your value.\n" for line in lines))
    )
