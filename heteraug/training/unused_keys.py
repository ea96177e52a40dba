"""Warnings about recipe keys that the user has set but that would have no effect."""

from collections.abc import Iterator
from functools import reduce

from heteraug.recipe import Recipe


def unused_key_warnings(recipe: Recipe, typed: set[str]) -> Iterator[str]:
    """Yield a warning for each recipe key that the user set to a non-default value to no effect.

    `typed` holds the dotted keys that the user set. Also warn if the backbone has a learning rate
    of 0 but is not frozen.
    """
    for key, reason in _unused_keys(recipe):
        *tables, name = key.split(".")
        record = reduce(getattr, tables, recipe)
        if key in typed and getattr(record, name) != type(record).model_fields[name].default:
            yield f"{key} has no effect {reason}."
    if recipe.optimizer.backbone_learning_rate == 0 and not recipe.network.frozen:
        yield (
            "At a learning rate of 0, the backbone's batch norm layers still update their "
            "statistics. Set network.frozen = true to freeze the backbone completely."
        )


def _unused_keys(recipe: Recipe) -> Iterator[tuple[str, str]]:
    """Yield each dotted key that this recipe ignores, with a phrase that says why."""
    network = recipe.network
    geometry = recipe.geometry
    augment = recipe.augment
    built = "a factory" if network.is_factory else f"{network.architecture} with {network.backbone}"
    built = "a model that is loaded from network.init" if network.is_loaded_model else built
    kind = recipe.schedule.kind
    is_augmented = augment.prime or augment.waves or augment.image_aware or augment.model_aware
    has_own_views = augment.custom or augment.train_on or augment.test_corruptions
    rules = [
        (kind != "poly", f"under {kind}", "schedule", ["power"]),
        (kind != "self-correcting", f"under {kind}", "schedule", ["cycles_start", "cycle_length"]),
        (not augment.image_aware, "without image_aware", "augment", ["mix", "swap_red_blue"]),
        (
            not (augment.image_aware and augment.model_aware),
            "unless both image_aware and model_aware are set",
            "augment",
            ["composition"],
        ),
        (not augment.waves, "without waves", "augment", ["wave_strength"]),
        (
            not (is_augmented or augment.grid_mask or has_own_views),
            "with no augmentation",
            "loss",
            ["consistency"],
        ),
        (recipe.loss.lovasz == 1, "without cross-entropy", "loss", ["count_ignored"]),
        (geometry.scale_spread, "when scale_spread is set", "geometry", ["scale_step"]),
        (
            len(set(geometry.scale_range)) == 1,
            "without a scale_range",
            "geometry",
            ["scale_spread", "scale_step"],
        ),
        (
            not geometry.rotation_probability,
            "without rotation_probability",
            "geometry",
            ["rotation"],
        ),
        (not geometry.rotation, "without rotation", "geometry", ["rotation_probability"]),
        (
            recipe.preprocessing.is_letterbox,
            "with letterbox resizing",
            "geometry",
            ["largest_class_share"],
        ),
        (True, f"on {built}", "network", network.unread_keys),
        (
            network.init,
            "when network.init is set",
            "network",
            ["pretrained", "pretrained_channels"],
        ),
        (network.frozen, "on a frozen backbone", "optimizer", ["backbone_learning_rate"]),
        (
            not network.is_loaded_model,
            "when network.architecture is set",
            "network",
            ["frozen_norms"],
        ),
        (not augment.train_on, "without train_on", "augment", ["train_on_share"]),
        (not recipe.has_labels, "without labels", "loss", ["lovasz", "count_ignored"]),
        (
            recipe.has_labels and not recipe.teacher.model,
            "without teacher.model",
            "teacher",
            ["weight", "temperature", "balance"],
        ),
        (
            not recipe.teacher.model,
            "without teacher.model",
            "teacher",
            ["weights", "preprocessing"],
        ),
        (not recipe.validation.every, "without validation.every", "validation", ["images"]),
    ]
    for is_unused, reason, table, keys in rules:
        if is_unused:
            yield from ((f"{table}.{key}", reason) for key in keys)
