"""The maths of a Laya model, on packed tokens."""
