"""`ConfusionMatrix` and `Groups`: their public methods, their sums and their saved form."""
