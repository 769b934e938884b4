"""One update: the learner, its optimisers, compiling, and the ranks that share it."""
