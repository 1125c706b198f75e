"""A trained model in use: draws for new inputs, and the verdict on each input."""
