// Classifies texts with an exported model:  node classify.mjs model.onnx "The parcel is late."
import ort from "onnxruntime-node";

async function classify(session, texts) {
  const encoded = texts.map((text) => Buffer.from(text));
  const output = await session.run({
    utf8: new ort.Tensor("uint8", new Uint8Array(Buffer.concat(encoded))),
    lengths: new ort.Tensor("int64", BigInt64Array.from(encoded, (bytes) => BigInt(bytes.length))),
  });
  const labels = output.labels.data;
  return texts.map((_, row) => {
    const at = (name, column) => output[name].data[row * labels.length + column];
    return {
      chosen: output.decided.data[row] ? labels.filter((_, column) => at("chosen", column)) : null,
      confidence: output.confidence.data[row],
      scores: Object.fromEntries(labels.map((label, column) => [label, at("scores", column)])),
    };
  });
}

const [model, ...texts] = process.argv.slice(2);
for (const row of await classify(await ort.InferenceSession.create(model), texts)) console.log(JSON.stringify(row));
