"""Snake, played by a decision model."""
