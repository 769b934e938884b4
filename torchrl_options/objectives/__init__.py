"""The loss of an agent: its targets, its terms and its checks."""
