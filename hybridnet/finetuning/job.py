"""The whole job: check the input, train, and keep the best epoch."""

import json
import sys
import warnings
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Literal, NamedTuple, Unpack

import numpy as np

from hybridnet.errors import ImageError, TrainingError
from hybridnet.features import Extractor
from hybridnet.finetuning.dataset import drop_unusable, find_classes, split
from hybridnet.finetuning.output import PLOT, RECORD, check_output, holds_files, replacing
from hybridnet.finetuning.plot import write_plot
from hybridnet.finetuning.progress import Epoch, progress_bar
from hybridnet.finetuning.settings import Settings
from hybridnet.finetuning.surgery import Surgery
from hybridnet.finetuning.trainer import Floats, Trainer
from hybridnet.net import Net
from hybridnet.net.interface import FilePath
from hybridnet.preprocess import Preprocessing
from hybridnet.zoo import load
from hybridnet.zoo.folder import WEIGHTS, write_model


class Result(NamedTuple):
    net: Net  # With the best epoch's weights, its recipe and its class names.
    best: Epoch
    history: list[Epoch]
    was_stopped: bool


def finetune(
    photos: FilePath,
    output: FilePath,
    net: Net | None = None,
    *,
    epochs: int | None = Settings.epochs,
    batch_size: int = Settings.batch_size,
    lr: float = Settings.lr,
    validation: float = Settings.validation,
    mirror: bool = Settings.mirror,
    seed: int = Settings.seed,
    overwrite: bool = False,
    **preprocessing: Unpack[Preprocessing],
) -> Result:
    """Teach a copy of ``net``, or the default model, new classes, and write a folder for `load`.

    ``photos`` holds a folder for each class, or is a list of photos and labels. Training runs on
    the net's device and threads. Other keywords replace parts of its recipe.
    """
    settings = Settings(epochs, batch_size, lr, validation, mirror, seed)
    job = FineTuning(photos, output, net or load(), settings, overwrite, preprocessing)
    for reason in job.skipped:
        warnings.warn(f"skipped {reason}", stacklevel=2)
    return job.run()


class FineTuning:
    """Making one checks all that can be checked before the first step."""

    def __init__(
        self,
        photos: FilePath,
        output: FilePath,
        net: Net,
        settings: Settings,
        overwrite: bool,
        preprocessing: Preprocessing,
    ) -> None:
        self._source, self._output, self._settings = Path(photos), Path(output), settings
        classes = find_classes(self._source, self._output)
        check_output(self._output, overwrite)
        surgery = Surgery(net)
        start = Extractor(net, surgery.features, settings.batch_size, **preprocessing)
        # This finds layers with no weights, and a crop that they cannot take.
        start.run(np.zeros((1, *start.recipe.shape), np.float32))
        classes, self.skipped = drop_unusable(classes, start)
        training, self.validation = split(classes, settings.validation, settings.seed)
        self.class_sizes = {name: len(members) for name, members in classes.items()}
        self.feed = start.tap.feed
        self._trainer = Trainer(surgery, start, list(classes), training, settings)
        self._history: list[Epoch] = []
        self._best_weights: list[Floats] = []
        self._must_stop = False

    def request(self, action: Literal["stop", "snapshot"]) -> None:
        """Stop after the present step, and validate once more. Signal handlers may call it."""
        self._must_stop |= action == "stop"

    def run(self) -> Result:
        try:
            for epoch in range(self._trainer.epochs):
                self._run_epoch(epoch)
                if self._must_stop:
                    break
        except TrainingError:
            raise TrainingError(
                f"the loss or a weight turned NaN or infinite in epoch {len(self._history) + 1}; "
                f"lower --lr, or check --mean and --scale. {self._salvage()}"
            ) from None
        except (KeyboardInterrupt, ImageError, OSError):
            print(self._salvage(), file=sys.stderr)
            raise
        return self._save()

    @property
    def _best(self) -> Epoch:
        return max(self._history, key=lambda epoch: epoch.merit)

    def _run_epoch(self, index: int) -> None:
        trainer = self._trainer
        photos = trainer.steps_per_epoch * trainer.batch_size
        with progress_bar(f"epoch {index + 1} of {trainer.epochs}", photos) as bar:
            trained = []
            with closing(trainer.train(index)) as steps:
                for marks in steps:
                    trained.append(marks)
                    bar.set_postfix_str(f"loss {marks[:, 0].mean():.3f}", refresh=False)
                    bar.update(len(marks))
                    if self._must_stop:
                        break
        with progress_bar("validating", len(self.validation)) as bar:
            validated = []
            for marks in trainer.validate(self.validation):
                validated.append(marks)
                bar.update(len(marks))
        number = round(index + len(trained) / trainer.steps_per_epoch, 3)
        epoch = Epoch(number, *_means(trained), *_means(validated))
        if not self._history or epoch.merit > self._best.merit:
            self._best_weights = trainer.copy_weights()
        self._history.append(epoch)
        print(epoch, file=sys.stderr)

    def _salvage(self) -> str:
        """A run that has failed leaves its best epoch, but never in place of an earlier result."""
        if not self._history or holds_files(self._output):
            return "Nothing was written."
        return f"Epoch {self._save().best.number:g}, the best so far, is in {self._output}."

    def _save(self) -> Result:
        trainer = self._trainer
        trainer.restore_weights(self._best_weights)
        record = {
            "photos": str(self._source),
            "settings": asdict(self._settings) | {"epochs": trainer.epochs},
            "kept_epoch": self._best.number,
            "history": [epoch._asdict() for epoch in self._history],
            "validation": [example.photo for example in self.validation],
            "skipped": self.skipped,
        }
        with replacing(self._output) as draft:
            write_model(draft, trainer.definition, trainer.net)
            write_plot(draft / PLOT, str(self._source), self._history, self._best)
            (draft / RECORD).write_text(json.dumps(record, indent=2) + "\n", "utf-8")
        trainer.net.weights_paths.append(self._output / WEIGHTS)
        return Result(trainer.net, self._best, self._history, self._must_stop)


def _means(batches: list[Floats]) -> tuple[float, float]:
    loss, accuracy = np.concatenate(batches).mean(axis=0, dtype=float).tolist()
    return loss, accuracy
