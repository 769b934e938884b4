# @package _global_
total_frames: 500_000
