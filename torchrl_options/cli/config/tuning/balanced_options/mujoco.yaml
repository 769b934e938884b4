# @package _global_
loss: {gamma: 0.995}
# With more noise, HalfCheetah may learn to run on its back; with less, Hopper to stand still.
agent: {initial_log_scale: -0.8}
