"""One module per model format, each with ``write(graph, folder, batch)``."""
