# An ablation of DAAC: the policy network predicts the value, not the advantage.
extends: daac
algorithm: torchrl_options.DVACLoss
loss: {advantage_coeff: null}
