"""How the bundled checkpoints and the published training figures are made."""
