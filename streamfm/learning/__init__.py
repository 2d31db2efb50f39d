"""The learner: a model, its positions and its counts, kept in step with each other and with a store."""
