# METRA (Park et al. 2024). It was published on SAC, so all of these settings are ours.
extends: diayn
algorithm: torchrl_options.METRALoss
