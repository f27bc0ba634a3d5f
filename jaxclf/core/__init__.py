"""What all models share: pytrees, labels, checked input, `Info`, and the solver loop."""
