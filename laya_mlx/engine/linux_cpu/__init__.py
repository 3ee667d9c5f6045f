"""A fast CPU path for Linux, where MLX is slow as shipped. A Mac runs none of it."""
