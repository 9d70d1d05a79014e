"""Teaching a trained classifier new classes, from labelled photos."""

from hybridnet.finetuning.job import FineTuning, Result, finetune
from hybridnet.finetuning.settings import Settings

__all__ = ["FineTuning", "Result", "Settings", "finetune"]
