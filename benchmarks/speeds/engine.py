"""Training, gradient matching and stamping, against BackdoorBox's own code."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.datasets import CIFAR10

from protectkit.engine.augment import coin_flips, shift_and_mirror
from protectkit.engine.gradients import mean_loss_and_gradient
from protectkit.engine.inference import predict
from protectkit.engine.matching import GradientMatcher
from protectkit.engine.training import train
from protectkit.interfaces.images import Images, to_float, to_pixels
from protectkit.interfaces.progress import silent
from protectkit.interfaces.recipe import Recipe
from protectkit.interfaces.watermark import Workshop
from protectkit.ownership.marking import transformed
from protectkit_backdoorbox import hidden, patches, warping
from protectkit_backdoorbox.bridge.loading import contained, load
from speeds.timing import DEVICE, ON_GPU, Figures, apart, cifar, compared, timed, without_bf16

# BackdoorBox's recipe for CIFAR-10.
_SGD = Recipe(
    network="resnet18", optimizer="sgd", epochs=1, batch_size=128, learning_rate=0.1, label_smoothing=0, shift=0
)
_SURROGATE = Recipe(network="fast-small", epochs=1)
_TRAINED_IMAGES, _EPOCHS = (50_000, 3) if ON_GPU else (2560, 1)
_MATCHED_IMAGES, _PEER_STEPS, _EPS = 5000 if ON_GPU else 500, 30, 16 / 255


def _accuracy(model: torch.nn.Module, test: Images) -> float:
    return (predict(model.to(DEVICE).eval(), test.pixels).argmax(1) == test.labels).float().mean().item()


def _peer_training(path: str, count: int = _TRAINED_IMAGES, epochs: int = _EPOCHS) -> Figures:
    def run(images: Images, epochs: int) -> torch.nn.Module:
        held = CIFAR10.__new__(CIFAR10)  # In memory: the fastest of the types that it accepts.
        held.data, held.targets = images.pixels.permute(0, 2, 3, 1).numpy(), images.labels.tolist()
        held.transform = transforms.Compose([transforms.RandomHorizontalFlip(), transforms.ToTensor()])
        held.target_transform = None
        with contained() as folder:
            torch.manual_seed(0)
            model = load("models.resnet").ResNet(18)
            plan = {"device": "GPU" if ON_GPU else "CPU", "benign_training": True, "num_workers": 8 * ON_GPU}
            plan |= {
                "batch_size": 128,
                "lr": 0.1,
                "momentum": 0.9,
                "weight_decay": 5e-4,
                "gamma": 0.1,
                "schedule": [150],
            }
            plan |= dict.fromkeys(["log_iteration_interval", "test_epoch_interval", "save_epoch_interval"], 10**9)
            plan |= {"epochs": epochs, "save_dir": str(folder), "experiment_name": "log"}
            load("attacks.base").Base(held, held, model, torch.nn.CrossEntropyLoss()).train(plan)
        return model

    data, figures = cifar(path), {"images": count, "epochs": epochs}
    torch.multiprocessing.set_start_method("fork", force=True)  # Its loaders' usual way.
    run(data.train[:256], 1)
    with timed(figures):
        model = run(data.train[:count], epochs)
    return figures | ({"accuracy": _accuracy(model, data.test)} if count == len(data.train) else {})


def _our_training(path: str, recipe: Recipe, images: int, bf16: bool = True) -> Figures:
    if not bf16:
        without_bf16()
    data, figures = cifar(path), {"network": recipe.network, "images": images, "epochs": recipe.epochs}
    train(data.train[: 2 * recipe.batch_size], recipe.model_copy(update={"epochs": 1}), 0, DEVICE)
    with timed(figures):
        model = train(data.train[:images], recipe, 0, DEVICE)
    return figures | ({"accuracy": _accuracy(model, data.test)} if images == len(data.train) else {})


def training(path: str, bf16: bool = True) -> Figures:
    recipe = _SGD.model_copy(update={"epochs": _EPOCHS})
    return compared(apart(_peer_training, path), apart(_our_training, path, recipe, _TRAINED_IMAGES, bf16))


def training_in_fp32(path: str) -> Figures:
    return training(path, bf16=False)


def accuracy_for_time(path: str) -> Figures:
    """On two cores the peer's three epochs take about an hour."""
    peer = apart(_peer_training, path, 50_000, 3)
    for network, epochs in (("fast-tiny", 1), ("fast-small", 1), ("fast-small", 2), ("fast", 2)):
        ours = apart(_our_training, path, Recipe(network=network, epochs=epochs), 50_000)
        if ours["accuracy"] >= peer["accuracy"]:
            break
    return compared(peer, ours)


def _workshop(data: Images) -> Workshop:
    rng = torch.Generator(DEVICE).manual_seed(0)
    return Workshop(data, _MATCHED_IMAGES, DEVICE, rng, _SURROGATE, lambda: train(data, _SURROGATE, 0, DEVICE), silent)


def _matching_problem(path: str) -> Figures:
    """Sleeper Agent's: images of one class are to follow the gradient of another's, patched and relabelled."""
    shop, method = _workshop(cifar(path).train), hidden.SleeperAgent()
    model, secret = shop.surrogate(), method.draw_secret(shop, np.random.default_rng(0))
    source = shop.data.of_class(int(secret.tensors["source"]), 1000)
    patched = Images(transformed(method, secret, source.pixels), torch.full((1000,), secret.label), source.classes)
    target = mean_loss_and_gradient(model, patched)[1].cpu()
    chosen = shop.data.of_class(secret.label, _MATCHED_IMAGES)
    with (file := Path(path).with_suffix(".matching")).open("wb") as stream:
        torch.save((model.cpu(), chosen, target), stream)
    return {"file": str(file)}


def _cosine(model: torch.nn.Module, images: torch.Tensor, chosen: Images, target: torch.Tensor) -> float:
    """The same judge for both sides: the released pixels, under fresh crops and flips."""
    rng, views = torch.Generator(DEVICE).manual_seed(1), to_pixels(images).repeat(4, 1, 1, 1)
    moved = shift_and_mirror(views, _SURROGATE.shift, coin_flips(len(views), rng), rng)
    gradient = mean_loss_and_gradient(model, Images(moved, chosen.labels.repeat(4), chosen.classes))[1]
    return torch.cosine_similarity(gradient, target, 0).item()


def _peer_matching(file: str) -> Figures:
    model, chosen, target = torch.load(file, weights_only=False)
    model, target, theirs = model.to(DEVICE), target.to(DEVICE), load("attacks.SleeperAgent")
    parts = [
        part.view(one.shape)
        for part, one in zip(target.split([w.numel() for w in model.parameters()]), model.parameters(), strict=True)
    ]
    images, labels = to_float(chosen.pixels.to(DEVICE)), chosen.labels.to(DEVICE)
    augment, loss = theirs.RandomTransform(32, 32, shift=2 * _SURROGATE.shift), torch.nn.CrossEntropyLoss()

    def run(steps: int) -> torch.Tensor:
        deltas = theirs.initialize_poison_deltas(len(images), images.shape[1:], _EPS, DEVICE)
        optimizer = torch.optim.Adam([deltas], 0.025 * _SURROGATE.batch_size / 128)  # As it sets it.
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [steps * eighths // 8 for eighths in (3, 5, 7)])
        for _ in range(steps):
            for batch in torch.arange(len(images), device=DEVICE).split(_SURROGATE.batch_size):
                theirs.batched_step(
                    model, images[batch], labels[batch], deltas, batch, loss, parts, target.norm(), augment
                )
            deltas.grad.sign_()
            optimizer.step()
            schedule.step()
            theirs.clip_deltas(deltas, images, _EPS)
        return images + deltas

    figures = {"images": len(images), "steps": _PEER_STEPS}
    run(1)
    with timed(figures):
        marked = run(_PEER_STEPS)
    return figures | {"cosine": _cosine(model, marked, chosen, target)}


def _our_matching(file: str, cosine: float) -> Figures:
    """With the fewest steps that reach the peer's cosine."""
    model, chosen, target = torch.load(file, weights_only=False)
    model, target = model.to(DEVICE), target.to(DEVICE)
    for steps in (1, 5, 10, 15, 20, 25, 30, 40, 60):
        figures = {"steps": steps}
        with timed(figures):
            matcher = GradientMatcher(chosen, _EPS, _workshop(chosen))
            matcher.refine(model, target, steps, hidden.HiddenOptions().step_size)
        if (figures := figures | {"cosine": _cosine(model, matcher.images, chosen, target)})["cosine"] >= cosine:
            break
    return figures


def matching(path: str) -> Figures:
    file = apart(_matching_problem, path)["file"]
    peer = apart(_peer_matching, file)
    found = compared(peer, apart(_our_matching, file, peer["cosine"]))
    Path(file).unlink()
    return found


def _stamping(path: str, name: str, peer: bool) -> Figures:
    data, figures = cifar(path).train, {}
    method = {"BadNets": patches.BadNets, "Blended": patches.Blended, "WaNet": warping.WaNet}[name]()
    secret = method.draw_secret(_workshop(data), np.random.default_rng(0))
    if not peer:
        with timed(figures):
            transformed(method, secret, data.pixels)
        return figures
    if name == "WaNet":
        arguments = warping.identity_and_field(secret.tensors["control"], data.size)
    else:
        arguments = to_pixels(secret.tensors["pattern"]), secret.tensors["mask"] * getattr(method.options, "alpha", 1.0)
    trigger = load(f"attacks.{name}").AddCIFAR10Trigger(*arguments)
    with timed(figures):
        # As its poisoned CIFAR10 does for each item.
        np.stack([trigger(Image.fromarray(image)) for image in data.pixels.permute(0, 2, 3, 1).numpy()])
    return figures


def stamping(path: str) -> Figures:
    names = "BadNets", "Blended", "WaNet"
    return {name: compared(*(apart(_stamping, path, name, peer) for peer in (True, False))) for name in names}
