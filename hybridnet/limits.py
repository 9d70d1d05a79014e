"""How large an input may be. Each limit is far above real use, and docs/limits.md states it."""

TEXT_BYTES = 2**26  # A prototxt or a solver file.
LIST_BYTES = 2**31  # A list of images or of labels.
MODEL_BYTES = 2**31 - 1  # A caffemodel or an ONNX file: the most that protobuf can parse.
NESTING = 64  # Messages within messages.
LAYERS = 100_000
TENSOR_VALUES = 2**31 - 1
IMAGE_PIXELS = 2**28
