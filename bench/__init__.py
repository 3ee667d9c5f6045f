"""Measure this runtime, alone or against its peers: `python -m bench`."""
