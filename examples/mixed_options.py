"""A pretrained policy, two scripts and two learned options swing a pendulum up together.

The policy was trained under a fifth of the gravity, where it could lift the pendulum directly.
"""

from tempfile import TemporaryDirectory

import torchrl_options as tro

TASK = "Pendulum-v1"
SETTINGS = {"loss": {"gamma": 0.95}, "optimizer": {"lr": 2e-3}, "update": {"minibatches": 4}}


def pump(td):
    """Push along the motion, which gains energy."""
    return 2.0 * td["observation"][:, 2].sign()


def brake(td):
    return -td["observation"][:, 2].clamp(-2.0, 2.0)


def main(total_frames=100_000, seed=0):
    settings = SETTINGS | {"total_frames": total_frames, "seed": seed}
    with TemporaryDirectory() as folder:
        tro.train("ppo", TASK, task={"options": {"g": 2.0}}, run_dir=f"{folder}/light", **settings)
        options = [
            tro.Option(tro.load_agent(f"{folder}/light"), termination=4, name="pretrained"),
            tro.Option(pump, termination=[2, 8], name="pump"),
            tro.Option(brake, termination=2, name="brake"),
            tro.Option(name="learned A"),
            tro.Option(name="learned B"),
        ]
        run_dir = f"{folder}/mixed"
        tro.train("balanced_options", TASK, agent={"options": options}, run_dir=run_dir, **settings)
        agent = tro.load_agent(run_dir, options=options)
    episodes = max(total_frames // 1000, 2)
    alone = {name: tro.evaluate(agent, TASK, episodes, option=name) for name in agent.option_names}
    results = alone | {"all together": tro.evaluate(agent, TASK, episodes)}
    for name, result in results.items():
        print(f"{name}: return {result['eval_return']:.0f}")
    return results


if __name__ == "__main__":
    main()
