"""A run's life: its config, loop, folder, checkpoints and logs."""
