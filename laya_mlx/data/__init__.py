"""Read and write users' tables, and turn their cells into labels. Nothing here loads a model."""
