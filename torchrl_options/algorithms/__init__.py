"""Each algorithm as one class of terms, phases and checks; and the presets of its runs."""
