"""From a plan to the network that it asks for."""

from appliance.training.backbones import PLAIN, Backbone, plain_backbone
from appliance.training.one_stage import OneStage
from appliance.training.plan import Plan
from appliance.training.trainee import Trainee


def make_network(plan: Plan, channels: int, classes: int) -> Trainee:
    return OneStage(_backbone(plan, channels), classes, plan.mirrors)


def _backbone(plan: Plan, channels: int) -> Backbone:
    if plan.net in PLAIN:
        return plain_backbone(plan.net, channels)
    from appliance.training.imagenet import imagenet_backbone  # timm takes seconds to import

    return imagenet_backbone(plan.net, channels, download=plan.pretrained and not plan.start, trained=plan.pretrained)
