"""Read users' tables, and label them in bulk."""
