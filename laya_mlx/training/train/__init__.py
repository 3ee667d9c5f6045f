"""`train` and `distill`: gradient descent on the rows and the model that inference uses."""
