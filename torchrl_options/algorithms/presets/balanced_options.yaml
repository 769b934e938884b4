# Ours: DAC, with options that are distinct, used and lasting.
extends: dac
algorithm: torchrl_options.BalancedOptionsLoss
agent: {shared_heads: true}

families:
  mujoco:
    loss: {gamma: 0.995}
    # With more noise, HalfCheetah may learn to run on its back; with less, Hopper to stand still.
    agent: {initial_log_scale: -0.8}

tasks:
  # Its strokes pay off too late for the usual discount.
  swimmer: {loss: {gamma: 0.9999}}
