# @package _global_
total_frames: 1_000_000
