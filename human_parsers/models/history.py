"""A record of what a model was trained on, which its fine-tuned and exported copies keep."""

from typing import Any, NamedTuple

from human_parsers.models.adapter import Adapter
from human_parsers.models.cards import Card
from human_parsers.zoo import ModelEntry, model_names, names_extra_data, read_entry
from human_parsers.zoo.label_sets import class_map_of
from manifests.sources.datasets import Dataset


class History(NamedTuple):
    """A model's training data and warnings. `Card` stores the same fields, and explains them."""

    trained_on_test_corruptions: bool = False
    trained_on_corruptions: tuple[str, ...] = ()
    trained_on_test_images: tuple[str, ...] = ()
    tuned_on_datasets: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    extra_data: str = ""

    @classmethod
    def of(cls, adapter: Adapter) -> "History":
        """Gather what a model's card and its entry among the named models say."""
        return cls.stated_by(adapter.card, adapter.entry).plus(
            cls(warnings=tuple(adapter.warnings))
        )

    @classmethod
    def stated_by(cls, card: Card | None, entry: ModelEntry | None) -> "History":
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
        """Return the history of a model that has learnt from both."""
        sources = [*self.extra_data.split("; "), *other.extra_data.split("; ")]
        lists: dict[str, Any] = {
            key: tuple(dict.fromkeys(ours + theirs))
            for key, ours, theirs in zip(self._fields, self, other, strict=True)
            if isinstance(ours, tuple) and isinstance(theirs, tuple)
        }
        return History(
            self.trained_on_test_corruptions or other.trained_on_test_corruptions,
            extra_data="; ".join(dict.fromkeys(filter(None, sources))),
            **lists,
        )


def origin_of(adapter: Adapter) -> ModelEntry | None:
    """Return the named model that this one is, or was fine-tuned or exported from."""
    name = adapter.card.tuned_from if adapter.card else None
    return adapter.entry or (read_entry(name) if name and name in model_names() else None)


def class_map_for(adapter: Adapter, dataset: Dataset) -> tuple[int, ...] | dict[str, str] | None:
    """Return the model's own class map or, if it has none, that of the named model it came from."""
    class_map = adapter.preprocessing.class_map
    origin = origin_of(adapter)
    return class_map_of(origin, dataset) if origin and not class_map else class_map
