# Later layers win: the schema, this file, the algorithm, the task's family, then the command line.
# An algorithm pulls in tuning/<algorithm>/<family> and game/<algorithm>/<game> where they exist.
defaults:
  - torchrl_options_schema
  - _self_
  - algo: oc_hd
  - family: four_rooms
  - optional game: none

# The other optimisers follow the first, except in the settings that a preset or you give them.
value_optimizer: &like_optimizer
  name: ${optimizer.name}
  lr: ${optimizer.lr}
  eps: ${optimizer.eps}
  anneal: ${optimizer.anneal}
  max_grad_norm: ${optimizer.max_grad_norm}
discriminator_optimizer: *like_optimizer
