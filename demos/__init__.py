"""Programs built on the library. Run each from a checkout, with `python -m demos.NAME`."""
