# Phasic policy gradient (Cobbe et al. 2021).
extends: ppo
algorithm: torchrl_options.PPGLoss
agent: {shared_encoder: false, selector: softmax}
loss: {clip_value: null, critic_coeff: 0.5}
# Ours: a run of a few hundred short rollouts needs the phase more often than Procgen's.
update: {auxiliary_every: 8, auxiliary_keep: 8}

families:
  # As published, with auxiliary minibatches of 1,024 frames.
  procgen:
    update: {epochs: 1, auxiliary_every: 32, auxiliary_keep: 32, auxiliary_minibatches: 512}
    # Kept pictures are too large to save. Just after the phase, none of them is needed.
    checkpoint_every: 524_288
