# An ablation of DAAC: the advantage head on PPO's shared network.
extends: ppo
algorithm: torchrl_options.AACLoss
agent: {shared_encoder: true}
