# Delayed-critic policy gradient (Moon et al. 2022).
extends: ppg
algorithm: torchrl_options.DCPGLoss
agent: {shared_encoder: true}
