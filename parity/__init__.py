"""Check this runtime against the PyTorch reference: `python -m parity`."""
