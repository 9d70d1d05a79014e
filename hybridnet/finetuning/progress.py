"""Showing how far fine-tuning has come, and recording how well it does."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from tqdm import tqdm


class Epoch(NamedTuple):
    number: float  # A fraction, if training was stopped within it.
    training_loss: float
    training_accuracy: float
    validation_loss: float
    validation_accuracy: float

    @property
    def merit(self) -> tuple[float, float]:
        return self.validation_accuracy, -self.validation_loss

    def __str__(self) -> str:
        return (
            f"epoch {self.number:g}: "
            f"loss {self.training_loss:.3f}, {self.training_accuracy:.1%} right; "
            f"held out: loss {self.validation_loss:.3f}, {self.validation_accuracy:.1%} right"
        )


def progress_bar(description: str, photos: int) -> "tqdm[Any]":
    """It shows only on a terminal."""
    from tqdm import tqdm

    return tqdm(desc=description, total=photos, unit=" photos", leave=False, disable=None)
