"""From a state and its questions to rows, and from logits to answers. Nothing here needs weights."""
