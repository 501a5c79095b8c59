// Runs each file that standard input names, on onnxruntime-web's WebAssembly backend.
const fs = require("fs");
const ort = require("onnxruntime-web");

ort.env.wasm.numThreads = 1;
(async () => {
  for (const [path, shape] of Object.entries(JSON.parse(fs.readFileSync(0, "utf8")))) {
    const model = fs.readFileSync(`${path}.onnx`);
    const session = await ort.InferenceSession.create(model, { executionProviders: ["wasm"] });
    const values = new Float32Array(new Uint8Array(fs.readFileSync(`${path}.input`)).buffer);
    const { y } = await session.run({ x: new ort.Tensor("float32", values, shape) });
    fs.writeFileSync(`${path}.output`, y.data);
  }
})();
