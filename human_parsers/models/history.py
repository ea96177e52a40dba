"""A record of what a model was trained on, which its fine-tuned and exported copies keep."""

from typing import Any, NamedTuple

from human_parsers.models.adapter import Adapter
from human_parsers.models.cards import Card
from human_parsers.zoo import ModelEntry, model_names, names_extra_data, read_entry
from human_parsers.zoo.label_sets import class_map_of
from manifests.sources.datasets import Dataset


class History(NamedTuple):
    """A model's training data and warnings. `Card` stores and documents the same fields."""

    trained_on_test_corruptions: bool = False
    trained_on_corruptions: tuple[str, ...] = ()
    trained_on_test_images: tuple[str, ...] = ()
    tuned_on_datasets: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    extra_data: str = ""

    @classmethod
    def of(cls, adapter: Adapter) -> "History":
        """Return a loaded model's history, from its file, its zoo entry and its load warnings."""
        return cls.stated_by(adapter.card, adapter.entry).plus(
            cls(warnings=tuple(adapter.warnings))
        )

    @classmethod
    def stated_by(cls, card: Card | None, entry: ModelEntry | None) -> "History":
        """Return the history that a model's card (its file's metadata) and zoo entry state."""
        own = cls(*(getattr(card, key) for key in cls._fields)) if card else cls()
        if entry is None:
            return own
        extra_data = entry.declared.get("extra_data", "")
        is_known = own.extra_data or not names_extra_data(extra_data)
        return own.plus(
            cls(
                trained_on_test_corruptions=entry.declared.get(
                    "trained_on_test_corruptions", False
                ),
                trained_on_test_images=entry.trained_on_test_images,
                extra_data="" if is_known else extra_data,
            )
        )

    def plus(self, other: "History") -> "History":
        """Return the union of two histories, for a model that has learnt from both sources."""
        sources = [*self.extra_data.split("; "), *other.extra_data.split("; ")]
        lists: dict[str, Any] = {
            key: tuple(dict.fromkeys(mine + theirs))
            for key, mine, theirs in zip(self._fields, self, other, strict=True)
            if isinstance(mine, tuple) and isinstance(theirs, tuple)
        }
        return History(
            self.trained_on_test_corruptions or other.trained_on_test_corruptions,
            extra_data="; ".join(dict.fromkeys(filter(None, sources))),
            **lists,
        )


def origin_of(adapter: Adapter) -> ModelEntry | None:
    """Return the zoo entry of a model, or of the model it was fine-tuned or exported from.

    Return None if the model does not come from the zoo.
    """
    name = adapter.card.tuned_from if adapter.card else None
    return adapter.entry or (read_entry(name) if name and name in model_names() else None)


def class_map_for(adapter: Adapter, dataset: Dataset) -> tuple[int, ...] | dict[str, str] | None:
    """Return the class map to use for a model on a dataset, or None if there is none.

    A `class_map` in the model's preprocessing wins. Otherwise the map comes from the zoo entry of
    the model, or of the model that it was derived from.
    """
    class_map = adapter.preprocessing.class_map
    origin = origin_of(adapter)
    return class_map_of(origin, dataset) if origin and not class_map else class_map
