"""Published figures that docs/results.md sets ours beside. MuJoCo's are of earlier versions."""

TASKS = ("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Swimmer-v5")

# Hyun, Choi and Kwak 2019 (arXiv 1904.06887), in the order of TASKS.
# Table 5: the mean return of five runs, and its deviation.
RETURNS = {
    "a2c": ((1299.3, 685.11), (1226.8, 805.98), (1421.6, 133.81), (34.73, 2.04)),
    "oc": ((1393.2, 191.62), (1804.7, 785.08), (1403.6, 54.33), (34.97, 1.61)),
    "oc_hd": ((1377.7, 255.72), (1664.1, 374.32), (1773.1, 551.18), (36.13, 1.63)),
}
# Table 6: each option's percentage of the steps, in one run.
USE = {
    "oc": ((100, 0, 0, 0), (4.12, 12.75, 3.75, 79.37), (0, 100, 0, 0), (88.37, 11.5, 0.12, 0)),
    "oc_hd": (
        (0.12, 50.75, 31.75, 17.37),
        (10.75, 10.25, 75.12, 3.88),
        (0, 100, 0, 0),
        (5.0, 85.25, 3.62, 6.12),
    ),
}
# Table 7: the mean Hellinger distance, and its deviation.
DISTANCES = {
    "oc": ((0.79, 0.12), (0.92, 0.06), (0.84, 0.14), (0.59, 0.12)),
    "oc_hd": ((0.99, 0.02), (1.0, 0.004), (1.0, 0.002), (0.99, 0.02)),
}
# Tables 2 to 4: the same three figures for OC+HD on MsPacman.
MSPACMAN = ((1910.96, 344.30), (7.75, 0.5, 60.75, 31.0), (0.91, 0.07))

# The better of Tianshou's and RL Baselines3 Zoo's flat PPO, after 1M frames of the v3 tasks.
BEST_PPO = (2609, 3589, 5819, 282)
