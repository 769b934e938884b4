# @package _global_
# With more noise at the start, it may fall over and learn to run on its back.
agent: {initial_log_scale: -1.2}
