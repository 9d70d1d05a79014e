"""What a user may choose about fine-tuning."""

import math
from dataclasses import dataclass

from hybridnet.errors import HybridnetError

_USUAL_STEPS = 250
_FEWEST_EPOCHS, _MOST_EPOCHS = 5, 40


@dataclass(frozen=True)
class Settings:
    epochs: int | None = None  # None is more of them for fewer photos.
    batch_size: int = 16
    lr: float = 1e-4
    validation: float = 0.2  # The share of each class that is held out.
    mirror: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        for name, is_valid, wanted in (
            ("epochs", self.epochs is None or self.epochs >= 1, "1 or more"),
            ("batch_size", self.batch_size >= 1, "1 or more"),
            ("lr", 0 < self.lr < math.inf, "above 0"),
            ("validation", 0 < self.validation < 1, "between 0 and 1"),
            ("seed", 0 <= self.seed < 2**32, "from 0 to 2**32 - 1"),
        ):
            if not is_valid:
                raise HybridnetError(f"{name} must be {wanted}, not {getattr(self, name)}")

    def epochs_for(self, steps_per_epoch: int) -> int:
        usual = math.ceil(_USUAL_STEPS / steps_per_epoch)
        return self.epochs or min(max(usual, _FEWEST_EPOCHS), _MOST_EPOCHS)
