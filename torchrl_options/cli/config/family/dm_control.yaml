# @package _global_
total_frames: 2_000_000
