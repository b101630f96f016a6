"""`work_around`: change a model, or its compiler's settings, until the compiler gets it right."""
