"""Train, distil, evaluate and calibrate, on the rows and the model that inference uses."""
