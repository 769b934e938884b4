# @package _global_
total_frames: 10_000_000
agent: {encoder: nature, min_prob: 1.0e-4}
