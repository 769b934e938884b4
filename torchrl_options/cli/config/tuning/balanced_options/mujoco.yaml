# @package _global_
loss: {gamma: 0.995}
agent: {initial_log_scale: -1.2}  # with more noise, HalfCheetah may learn to run on its back
