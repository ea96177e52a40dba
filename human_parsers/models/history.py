"""What a model has been trained on, which its scores must declare and its descendants inherit."""

from typing import NamedTuple

from human_parsers.models.adapter import Adapter
from human_parsers.models.cards import Card
from human_parsers.zoo import ModelEntry, model_names, names_extra_data, read_entry


class History(NamedTuple):
    """The fields have the names and meanings of a `Card`'s."""

    trained_on_test_corruptions: bool = False
    trained_on_corruptions: tuple[str, ...] = ()
    trained_on_test_images: tuple[str, ...] = ()
    extra_data: str = ""

    @classmethod
    def of(cls, adapter: Adapter) -> "History":
        """Gather what a model's card and its entry among the named models say."""
        return cls.stated_by(adapter.card, adapter.entry)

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
        return History(
            self.trained_on_test_corruptions or other.trained_on_test_corruptions,
            tuple(dict.fromkeys(self.trained_on_corruptions + other.trained_on_corruptions)),
            tuple(dict.fromkeys(self.trained_on_test_images + other.trained_on_test_images)),
            "; ".join(dict.fromkeys(filter(None, sources))),
        )


def origin_of(adapter: Adapter) -> ModelEntry | None:
    """Return the named model that this one is, or was fine-tuned or exported from."""
    name = adapter.card.tuned_from if adapter.card else None
    return adapter.entry or (read_entry(name) if name and name in model_names() else None)
