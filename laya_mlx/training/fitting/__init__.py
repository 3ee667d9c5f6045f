"""The parts of `fit`: embed texts, fit heads to their vectors, and write the model. Each stands alone."""
