"""Training a net on labelled photos, and scoring it on others."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from hybridnet.errors import TrainingError
from hybridnet.features import Extractor
from hybridnet.finetuning.dataset import Example
from hybridnet.finetuning.settings import Settings
from hybridnet.finetuning.surgery import LABELS, SCORES, Surgery
from hybridnet.formats import schema
from hybridnet.layers.prefetch import epoch_order, random_for
from hybridnet.net import Net
from hybridnet.solver import Solver

Floats = NDArray[np.float32]


class Trainer:
    """``net`` is the new classifier, whose weights are those being trained."""

    def __init__(
        self,
        surgery: Surgery,
        start: Extractor,
        classes: list[str],
        examples: Sequence[Example],
        settings: Settings,
    ) -> None:
        self._examples, self._settings, self._feed = examples, settings, start.tap.feed
        self.batch_size = min(settings.batch_size, len(examples))
        self.steps_per_epoch = math.ceil(len(examples) / self.batch_size)
        self.epochs = settings.epochs_for(self.steps_per_epoch)

        old, image = start.net, start.recipe.shape
        param = schema.SolverParameter(
            net_param=surgery.training(self._feed, (self.batch_size, *image), len(classes)),
            type="Adam",  # Its steps do not depend on the scale of a model's values.
            momentum=0.9,
            base_lr=settings.lr,
            lr_policy="poly",
            power=1,
            max_iter=self.epochs * self.steps_per_epoch,
            random_seed=settings.seed,
        )
        self._solver = Solver(param, old.device, old.threads, old.precision)
        surgery.copy_body(self._solver.net)

        self.definition = surgery.deploy(self._feed, image, len(classes))
        self.net = Net(
            self.definition, device=old.device, threads=old.threads, precision=old.precision
        )
        self.net.share_with(self._solver.net)
        self.net.recipe, self.net.class_names = start.recipe, classes
        self._extractor = Extractor(self.net, SCORES, self.batch_size)

    def train(self, epoch: int) -> Generator[Floats, None, None]:
        """Take an epoch's steps one by one, and yield the `marks` of each batch."""
        seed, blobs = self._settings.seed, self._solver.net.blobs
        order = epoch_order(len(self._examples), True, seed, epoch)
        # The first photos fill up the last batch.
        filled = np.resize(order, self.steps_per_epoch * self.batch_size).tolist()
        mirrors = random_for(seed, "mirror", epoch)
        with closing(self._batches([self._examples[i] for i in filled])) as batches:
            for images, labels in batches:
                if self._settings.mirror:
                    chosen = mirrors.random(len(images)) < 0.5
                    images[chosen] = images[chosen, ..., ::-1]
                blobs[self._feed].assign(images)
                blobs[LABELS].assign(labels.astype(np.float32))
                self._solver.step(1)
                yield marks(blobs[SCORES].get(), labels)

    def validate(self, examples: Sequence[Example]) -> Generator[Floats, None, None]:
        """Yield the `marks` of each batch."""
        with closing(self._batches(examples)) as batches:
            for images, labels in batches:
                yield marks(self._extractor.run(images), labels)

    def copy_weights(self) -> list[Floats]:
        if problem := self.net._parameters.diverged():
            raise TrainingError(problem)
        return [blob.get() for layer in self.net.layers for blob in layer.blobs]

    def restore_weights(self, weights: Sequence[Floats]) -> None:
        blobs = (blob for layer in self.net.layers for blob in layer.blobs)
        for blob, values in zip(blobs, weights, strict=True):
            blob.assign(values)

    def _batches(
        self, examples: Sequence[Example]
    ) -> Generator[tuple[Floats, NDArray[np.intp]], None, None]:
        labels = np.array([example.label for example in examples])
        with closing(self._extractor.inputs(example.photo for example in examples)) as inputs:
            for first in range(0, len(examples), self.batch_size):
                images = []
                for _, pixels in islice(inputs, self.batch_size):
                    if isinstance(pixels, Exception):  # It has changed since it was checked.
                        raise pixels
                    images.append(pixels)
                yield np.stack(images), labels[first : first + self.batch_size]


def marks(scores: Floats, labels: NDArray[np.intp]) -> Floats:
    """Return a row for each photo: its loss, and 1 if its class came first or else 0."""
    if not np.isfinite(scores).all():
        raise TrainingError("the scores are not finite")
    scores = scores.reshape(len(labels), -1)
    losses = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(labels)), labels]
    return np.column_stack([losses, scores.argmax(axis=1) == labels])
