"""Opening a saved model on the fastest engine that the machine has."""

from importlib.util import find_spec
from pathlib import Path

from multibox.errors import ModelError, UsageError, naming_missing_extras
from multibox.inference.engines import Engine, is_light
from multibox.inference.metadata import refuse_mixed_pair
from multibox.machine import may_have_gpu

WEIGHTS_FILE, GRAPH_FILE = "model.safetensors", "model.onnx"
PACKAGED_FOLDER = Path(__file__).parents[1] / "ready" / "mobile-voc"
ENGINES = ("auto", "openvino", "onnxruntime", "torch")


def model_files(model: Path) -> tuple[Path | None, Path | None]:
    """The `.safetensors` and the `.onnx` that a run folder or a file stands for."""
    paths = [model / WEIGHTS_FILE, model / GRAPH_FILE] if model.is_dir() else [model]
    by_suffix = {path.suffix.lower(): path for path in paths if path.is_file()}
    weights, graph = by_suffix.get(".safetensors"), by_suffix.get(".onnx")
    if not (weights or graph):
        if not model.exists():
            raise ModelError(
                f"{model} does not exist. MODEL is a run folder, a .safetensors, .onnx or .tflite file, or a ready "
                "model such as mobile-voc."
            )
        if model.is_dir():
            raise ModelError(f"{model} holds no {GRAPH_FILE}. If its training was cut short, finish it with --resume.")
        raise ModelError(
            f"{model} is not a .safetensors or .onnx file. `multibox import` converts PyTorch checkpoints."
        )
    if weights and graph:
        refuse_mixed_pair(weights, graph)
    return weights, graph


def open_engine(
    model: Path, name: str = "auto", device: str = "auto", threads: int | None = None, brief: bool = False
) -> Engine:
    """For a `brief` job, the engine that starts soonest beats the one that runs fastest."""
    if name not in ENGINES:
        raise UsageError(f"There is no engine called {name!r}. Choose one of: {', '.join(ENGINES)}.")
    if model.suffix.lower() == ".tflite" and model.is_file():
        if name != "auto" or device not in ("auto", "cpu"):
            raise UsageError(f"{model} runs on LiteRT, on the CPU. Leave --engine and --device out.")
        with naming_missing_extras(str(model)):
            from multibox.inference.engines.litert import LiteRtEngine
        return LiteRtEngine(model, threads)
    weights, graph = model_files(model)
    if brief and name == "auto" and device in ("auto", "cpu") and graph and is_light(graph):
        name = "onnxruntime"
    needs_torch = device not in ("auto", "cpu")
    if name == "torch" or (name == "auto" and (needs_torch or not graph or (device == "auto" and may_have_gpu()))):
        with naming_missing_extras("The torch engine" if graph else f"{model}, without an .onnx,"):
            from multibox.inference.engines import pytorch
        if name == "torch" or needs_torch or not graph or (weights and pytorch.sees_gpu()):
            if not weights:
                raise UsageError(f"The torch engine needs {WEIGHTS_FILE}, and {model} is only the ONNX graph.")
            return pytorch.TorchEngine.open(weights, device, threads)
    if needs_torch:
        raise UsageError(f"{name} runs on the CPU only. Leave --engine out to use the device {device}.")
    if not graph:
        raise UsageError(f"{name} needs an .onnx file. Make one: multibox export {model} --out model.onnx")
    if name != "onnxruntime" and find_spec("openvino"):
        from multibox.inference.engines.vino import OpenVinoEngine

        return OpenVinoEngine(graph, threads)
    if name == "openvino":
        raise UsageError("OpenVINO is not installed; it comes with multibox on x86-64 only. Use --engine onnxruntime.")
    from multibox.inference.engines.ort import OnnxRuntimeEngine

    return OnnxRuntimeEngine(graph, threads)
