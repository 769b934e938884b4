# @package _global_
# With the usual discount it runs until it falls. With this one, Hopper would stand still.
loss: {gamma: 0.996}
