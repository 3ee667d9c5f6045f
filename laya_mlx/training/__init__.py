"""Make models: `fit`, `train`, `distill`, and students at a promised agreement."""
