"""Suspects that run here: a callable, or a model in a file."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from protectkit import registry
from protectkit.engine.inference import batch_size_for
from protectkit.engine.networks import Classifier, build_network
from protectkit.engine.seeds import seeded_globally
from protectkit.interfaces.errors import InputError, one_line
from protectkit.interfaces.recipe import NETWORKS
from protectkit.ownership.answers import rows_of
from protectkit.ownership.keys import read_tensors, write_tensors
from protectkit.ownership.suspects.respondent import Feed, Respondent, SuspectOptions

_IMAGENET = SuspectOptions.parse("", {"normalize": "imagenet"}).normalize
_ONNX_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}


def save_model(path: Path, model: Classifier, network: str, classes: Sequence[str], size: Sequence[int]) -> None:
    write_tensors(path, "model", {"network": network, "classes": classes, "size": size}, model.state_dict(), 0o666)


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """The caller's module is left in the mode that it came in."""
    training = [layer for layer in model.modules() if layer.training] if isinstance(model, nn.Module) else []
    for layer in training:
        layer.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for layer in training:
            layer.training = True


def from_callable(
    model: Callable[[Tensor], Any],
    name: str,
    feed: Feed,
    options: SuspectOptions,
    classes: Sequence[str] | None = None,
    own: bool = False,
) -> Respondent:
    """An error in the user's `own` code reaches them as it is."""
    feed, weight = feed.under(options), next(model.parameters(), None) if isinstance(model, nn.Module) else None

    def answer(pixels: Tensor, _: int) -> Any:
        images = feed(pixels)
        try:
            with _evaluating(model):
                rows = model(images if weight is None else images.to(weight))
        except Exception as error:
            if own:
                raise
            raise InputError(
                f"{name} fails on images of the shape {tuple(images.shape)}: {one_line(error)} Check --size."
            ) from error
        return rows_of(rows)[: len(pixels)] if feed.batch else rows

    usual = max(16, batch_size_for(feed.size or (32, 32), torch.device("cpu") if weight is None else weight.device))
    return Respondent(name, answer, feed.batch or options.batch or usual, classes)


def _onnx(path: Path) -> tuple[Callable[[Tensor], Any], Feed]:
    try:
        import onnxruntime
    except ImportError:
        raise InputError("ONNX needs onnxruntime. Install it with: pip install onnxruntime") from None
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (declared,) = session.get_inputs()
    feed = Feed.declared(declared.shape, _ONNX_TYPES.get(declared.type, "uint8"))
    return lambda images: session.run(None, {declared.name: images.numpy().astype(feed.dtype, copy=False)})[0], feed


def _exported(path: Path, options: SuspectOptions) -> tuple[nn.Module, Feed]:
    if not options.trust_model:
        raise InputError(
            f"Loading {path.name} can run any code that its maker put in it. If you trust them, add --trust-model."
            " ONNX files and state dicts cannot."
        )
    program = torch.export.load(path)
    (name,) = program.graph_signature.user_inputs
    shape = next(node.meta["val"].shape for node in program.graph.nodes if node.name == name)
    return program.module(), Feed.declared(list(shape), "float32")


def _state_dict(path: Path) -> dict[str, Tensor]:
    stored: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    for wrapper in ("state_dict", "model_state_dict", "model", "net"):
        stored = stored[wrapper] if isinstance(stored.get(wrapper), Mapping) else stored
    for prefix in ("module.", "_orig_mod.", "model."):
        if all(name.startswith(prefix) for name in stored):
            stored = {name.removeprefix(prefix): tensor for name, tensor in stored.items()}
    return stored


def _architecture(typed: str, classes: int) -> tuple[nn.Module, Feed]:
    """With the input that its library's pretrained weights take."""
    import timm
    import torchvision

    library, _, name = typed.strip().lower().rpartition(":")
    if builder := registry.architectures().get(library):
        model, size = pkgutil.resolve_name(builder)(name, classes)
        return model, Feed(size)
    if library in ("", "torchvision") and name in torchvision.models.list_models(torchvision.models):
        side = torchvision.models.get_model_weights(name)["DEFAULT"].transforms().crop_size[0]
        return torchvision.models.get_model(name, num_classes=classes), Feed((side, side), _IMAGENET)
    if library in ("", "timm") and timm.is_model(name):
        model = timm.create_model(name, num_classes=classes)
        settings = timm.data.config.resolve_model_data_config(model)
        return model, Feed(tuple(settings["input_size"][1:]), (*settings["mean"], *settings["std"]))
    raise InputError(f"Neither torchvision nor timm has the architecture '{typed}'.")


def _from_weights(path: Path, options: SuspectOptions) -> tuple[nn.Module, Feed]:
    state = _state_dict(path)
    if not options.arch:
        raise InputError(f"{path.name} holds weights alone. Name their architecture, as in --arch resnet18.")
    # A safetensors file does not keep the order of the layers, so the head is found by what changes with the classes.
    with torch.device("meta"):
        shapes = [_architecture(options.arch, classes)[0].state_dict() for classes in (2, 3)]
    heads = [name for name in shapes[0] if shapes[0][name].shape != shapes[1][name].shape and name in state]
    model, feed = _architecture(options.arch, len(state[heads[0]]) if heads else 2)
    model.load_state_dict(state)
    return model, feed


def _is_ours(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return "protectkit model" in (file.metadata() or {})
    except Exception:
        return False


def _trained_here(path: Path) -> tuple[nn.Module, Feed, list[str]]:
    header, weights = read_tensors(path, "model")
    if header["network"] not in NETWORKS:
        raise InputError(f"{path} holds the network '{header['network']}'. Upgrade protectkit to run it.")
    model = build_network(header["network"], len(header["classes"]), seed=0)
    model.load_state_dict(weights)
    return model, Feed(tuple(header["size"])), header["classes"]


def from_file(path: Path, options: SuspectOptions, device: torch.device) -> Respondent:
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
    model: Callable[[Tensor], Any]
    classes = None
    try:
        with seeded_globally(0):
            if _is_ours(path):
                model, feed, classes = _trained_here(path)
            elif path.suffix.lower() == ".onnx":
                model, feed = _onnx(path)
            else:
                model, feed = (_exported if path.suffix.lower() == ".pt2" else _from_weights)(path, options)
    except InputError:
        raise
    # The libraries raise many kinds of error for a bad file.
    except Exception as error:
        pickled = "Weights only load failed" in str(error)
        cause = "it holds Python objects, which could run code. Save its state_dict()." if pickled else one_line(error)
        raise InputError(f"Cannot load the model {path}: {cause}") from error
    if isinstance(model, nn.Module) and path.suffix.lower() != ".pt2":
        model.to(device)
    return from_callable(model, path.name, feed, options, classes)
