"""The classifier of the baselines, which no learner has adapted and which never moves."""

import torch
from torch import Tensor
from torch.nn import functional as F

from protectkit.engine.backbone import Backbone
from protectkit.engine.device import device_of
from protectkit.interfaces.images import to_float
from protectkit.interfaces.obstruction import Job, Predictor, Shots

_SCALE = 10


@torch.no_grad()
def _rows(backbone: Backbone, job: Job) -> Tensor:
    """CLIP's zero-shot classifier; without text, the directions of the class means under the original weights."""
    images, text, device = job.images, backbone.text, device_of(backbone)
    if text:
        return text.scale * (text.attribute_classifier if images.multi_label else text.classifier)(images.classes)
    with backbone.restored():
        backbone.load(job.original)
        features = torch.cat([F.normalize(backbone(to_float(part.pixels.to(device)))) for part in images.batches(100)])
    labels = images.labels.to(device)
    if images.multi_label:
        return _SCALE * F.normalize((labels - labels.float().mean(0)).T @ features)
    return _SCALE * F.normalize(
        features.new_zeros(len(images.classes), features.shape[1]).index_add_(0, labels, features)
    )


def unadapted(backbone: Backbone, job: Job, task: Shots) -> Predictor:
    if "classifier" not in job.scratch:
        job.scratch["classifier"] = _rows(backbone, job)
    rows = job.scratch["classifier"][list(task.classes)]
    return lambda images: F.normalize(backbone(images)) @ rows.T
