// Detect with onnxruntime-web, on a `mobile` model that was exported with --profile nms.
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";

const MAX_STRETCH = 1.35;
const PADDING = "rgb(124 116 104)";

const session = await ort.InferenceSession.create("model.onnx");
const [, , height, width] = session.inputMetadata[0].shape;

// `picture` is an ImageBitmap, and the boxes are corners in its pixels.
export async function detect(picture) {
  const aspect = picture.width / picture.height;
  const w = Math.min(width, Math.ceil(height * aspect * MAX_STRETCH));
  const h = Math.min(height, Math.ceil((width / aspect) * MAX_STRETCH));
  const [left, top] = [(width - w) >> 1, (height - h) >> 1];
  const input = new OffscreenCanvas(width, height).getContext("2d");
  input.fillStyle = PADDING;
  input.fillRect(0, 0, width, height);
  input.drawImage(picture, left, top, w, h);

  const rgba = input.getImageData(0, 0, width, height).data;
  const area = width * height;
  const planes = new Float32Array(3 * area).map((_, at) => rgba[4 * (at % area) + Math.floor(at / area)]);
  const pictures = new ort.Tensor("float32", planes, [1, 3, height, width]);
  const { boxes, scores, labels } = await session.run({ pictures });

  const x = (value) => (Math.min(Math.max(value - left, 0), w) * picture.width) / w;
  const y = (value) => (Math.min(Math.max(value - top, 0), h) * picture.height) / h;
  const found = Array.from(labels.data, (label, row) => {
    const [x0, y0, x1, y1] = boxes.data.subarray(4 * row);
    return { label: Number(label), score: scores.data[row], box: [x(x0), y(y0), x(x1), y(y1)] };
  });
  return found.filter(({ label }) => label >= 0);
}
