"""The rules of labelling, splitting, fitting and certifying, free of I/O."""
