"""Streaming photos through a net, decoding the next ones while it runs."""

import os
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from hybridnet.errors import HybridnetError, ImageError, ModelError, ShapeError
from hybridnet.features.tap import find_tap
from hybridnet.formats.images import image_from_array, read_image
from hybridnet.formats.names import quote
from hybridnet.net import Net
from hybridnet.preprocess import Preprocessing, recipe_for

Photo = str | os.PathLike[str] | NDArray[Any]
Outcome = NDArray[np.float32] | ImageError | OSError

DEFAULT_BATCH_SIZE = 32


def compute_features(
    net: Net,
    images: Iterable[Photo],
    layer: str | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    *,
    end: str | None = None,
    bgr: bool = False,
    **preprocessing: Unpack[Preprocessing],
) -> NDArray[np.float32]:
    """Return one row of the blob ``layer`` for each image, in order.

    Images are paths, or uint8 arrays of shape (H, W, 3) or (H, W), RGB unless ``bgr``. A blob is
    read after its in-place layers; ``end`` names a layer to stop at instead. Other keywords
    replace parts of the model's recipe. An image that cannot be used raises.
    """
    if isinstance(images, str | bytes | os.PathLike) or _is_one_picture(images):
        raise ImageError("images must be a list of paths or arrays; put a single one in a list")
    if not isinstance(net, Net):
        raise HybridnetError(f"expected a Net, such as hn.load gives, not {net!r}")
    if not net.weights_paths and net.params:
        warnings.warn(
            "the net was given no weights file: unless you have set its weights, "
            "these features are random",
            stacklevel=2,
        )
    extractor = Extractor(net, layer, batch_size, end=end, bgr=bgr, **preprocessing)
    photos = list(images)
    if not photos:
        return extractor.run(np.zeros((1, *extractor.recipe.shape), np.float32))[:0]
    with closing(extractor.stream(photos)) as outcomes:
        for index, outcome in enumerate(outcomes):
            if isinstance(outcome, Exception):
                raise outcome
            if index == 0:
                features = np.empty((len(photos), outcome.size), np.float32)
            features[index] = outcome
    return features


class Extractor:
    """One blob of one net, and the recipe that feeds it."""

    def __init__(
        self,
        net: Net,
        layer: str | None = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
        *,
        end: str | None = None,
        bgr: bool = False,
        **preprocessing: Unpack[Preprocessing],
    ) -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise HybridnetError(f"the batch size must be 1 or more, not {batch_size!r}")
        if problem := net._parameters.diverged():
            raise ModelError(f"{' and '.join(map(str, net.weights_paths)) or 'the net'}: {problem}")
        self.net = net
        self.tap = find_tap(net, layer, end)
        # Not the tap's layer, whose name an earlier layer may have too.
        self._end = end if layer is None or layer in net.blobs else layer
        self.recipe = recipe_for(net, self.tap.feed, **preprocessing)
        calibrated_for = net.calibration and net.calibration.pixels
        if calibrated_for and calibrated_for != self.recipe.record_of_values():
            raise ModelError(
                f"the calibration is for photos with {calibrated_for}. Prepare them so, or "
                "calibrate again."
            )
        self.row_shape: tuple[int, ...] | None = None  # Known once a batch has run.
        self.batch_size = int(batch_size)
        self._bgr = bgr

    def stream(self, photos: Iterable[Photo]) -> Generator[Outcome, None, None]:
        """Yield for each photo, in order, its row or the error that kept it from having one."""
        with closing(self.inputs(photos)) as prepared:
            while batch := list(islice(prepared, self.batch_size)):
                yield from self._outcomes(batch)

    def inputs(self, photos: Iterable[Photo]) -> Generator[tuple[str, Outcome], None, None]:
        """Yield for each photo, in order, its name and its preprocessed pixels or an error."""
        pool = ThreadPoolExecutor(self.net.threads, "hybridnet-decode")
        try:
            yield from self._prepare_ahead(pool, photos)
        finally:
            pool.shutdown(cancel_futures=True)

    def run(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the (N, D) rows for a batch that is already preprocessed."""
        feed, blob, _ = self.tap
        values = self.net.run({feed: inputs}, outputs=[blob], end=self._end)[blob]
        if values.shape[:1] != (len(inputs),) or self.row_shape not in (None, values.shape[1:]):
            raise ShapeError(
                f"blob {blob!r} has no row of a fixed size for each image: "
                f"{len(inputs)} image(s) gave it the shape {values.shape}. Choose another blob."
            )
        self.row_shape = values.shape[1:]
        return np.asarray(values, np.float32).reshape(len(inputs), -1)

    def _outcomes(self, batch: list[tuple[str, Outcome]]) -> Iterator[Outcome]:
        usable = [pixels for _, pixels in batch if not isinstance(pixels, Exception)]
        rows = iter(list(self.run(np.stack(usable))) if usable else [])
        for name, pixels in batch:
            if isinstance(pixels, Exception):
                yield pixels
            elif np.isfinite(row := next(rows)).all():
                yield row
            else:
                yield ImageError(f"{name}: its features are not finite; check weights and scale")

    def _prepare_ahead(
        self, pool: ThreadPoolExecutor, photos: Iterable[Photo]
    ) -> Iterator[tuple[str, Outcome]]:
        """Keep one batch in the works beyond the one being run, and no more."""
        pending: deque[Future[tuple[str, Outcome]]] = deque()
        for index, photo in enumerate(photos):
            pending.append(pool.submit(self._prepare, index, photo))
            if len(pending) > max(self.batch_size, self.net.threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def _prepare(self, index: int, photo: Photo) -> tuple[str, Outcome]:
        name = f"image {index}"
        try:
            if isinstance(photo, np.ndarray):
                image = image_from_array(photo, name, self._bgr)
            elif isinstance(photo, str | os.PathLike):
                name = quote(os.fspath(photo))
                image = read_image(photo, self.recipe.decoded_side)
            else:
                raise ImageError(f"{name}: expected a path or an array, not {type(photo).__name__}")
        except (ImageError, OSError) as error:
            return name, error
        try:
            return name, self.recipe.apply(image)
        except ImageError as error:
            return name, ImageError(f"{name}: {error}")


def _is_one_picture(images: object) -> bool:
    """Whether this is an (H, W, 3) array, whose rows would pass for H narrow grey images."""
    return isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] in (1, 3, 4)
