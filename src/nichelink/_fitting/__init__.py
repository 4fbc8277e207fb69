"""Cross-validation, the choice of a model, and held-out predictions."""
