# @package _global_
# Its strokes pay off too late for the usual discount.
loss: {gamma: 0.9999}
