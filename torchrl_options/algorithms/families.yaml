# What each family of tasks sets for every algorithm. These win over an algorithm's own presets.
four_rooms: {total_frames: 400_000}
gymnasium: {total_frames: 400_000}
minigrid: {total_frames: 500_000}
maze: {total_frames: 1_000_000}
dm_control: {total_frames: 2_000_000}
mujoco: {total_frames: 2_000_000}
atari:
  total_frames: 10_000_000
  agent: {encoder: nature, min_prob: 1.0e-4}
procgen:
  total_frames: 25_000_000
  eval_every: 500_000
  agent: {encoder: impala}
  loss: {gamma: 0.999}
  task: {reward_gamma: 0.99}
corridor:
  precision: float32  # so that the diagnostic is the same on every machine
  total_frames: 100_000
  eval_every: 10_000
  log_every: 2_000
  eval_episodes: 512
  agent: {encoder: impala, width: 0.5}
