"""Agents with given options in runs: settings, saving, resuming, reports and reuse."""

import shutil
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import torchrl_options as tro
from tests.algorithms.test_discovery import Plane
from tests.helpers import read_table
from torchrl_options import Option
from torchrl_options.cli.main import main

SMALL = {"num_envs": 2, "rollout_length": 16, "eval_episodes": 1, "log_every": 32}
ROOMS = {"env": "FourRooms", "task": {"options": {"max_steps": 20}}, **SMALL}


def move(td, way):
    return torch.full(td.shape, way)


def in_top_half(td):
    return td["observation"][:, :50].sum(-1) > 0


def climbs(td):
    return in_top_half(td["next"]).float()


def play(agent, env="FourRooms"):
    torch.manual_seed(0)
    return tro.LeanCollector(tro.make_env(env, 2), agent, 60).rollout()["action"]


@pytest.fixture
def walker(tmp_path):
    tro.train("oc", **ROOMS, total_frames=64, run_dir=tmp_path / "walker")
    return tmp_path / "walker"


def test_a_settings_file_gives_options_and_its_run_resumes_without_the_pretrained_one(
    walker, tmp_path, capsys
):
    (tmp_path / "run.yaml").write_text(f"""
algo: dac
env: FourRooms
task: {{options: {{max_steps: 20}}}}
agent:
  options:
    - {{name: walk, policy: {walker}, termination: [2, 4]}}
    - {{name: "$left, <b>", policy: {{_target_: {__name__}.move, way: 2}}, termination: 3}}
    - name: climb
      reward: {{_target_: {__name__}.climbs}}
      termination: {{_target_: {__name__}.in_top_half}}
    - {{}}
""")
    small = [f"{key}={value}" for key, value in SMALL.items()] + ["optimizer.anneal=false"]
    for name, frames in [("whole", 128), ("halves", 64)]:
        own = [f"total_frames={frames}", f"run_dir={tmp_path / name}"]
        assert main(["train", str(tmp_path / "run.yaml"), *small, *own]) == 0
    shutil.rmtree(walker)
    resume = ["train", f"resume={tmp_path / 'halves'}", "total_frames=128"]
    assert main(resume) != 0
    assert "--trust" in capsys.readouterr().err
    assert main([*resume, "--trust"]) == 0
    whole, halves = (tro.load_agent(tmp_path / name, trust=True) for name in ("whole", "halves"))
    assert_close(whole.state_dict(), halves.state_dict())
    with pytest.raises(tro.UsageError, match="trust"):
        tro.load_agent(tmp_path / "whole")

    names = ["walk x2", "walk x4", "$left, <b>", "climb", "4"]
    assert {f"option_use/{name}" for name in names} <= tro.read_metrics(tmp_path / "whole").keys()
    assert main(["evaluate", str(tmp_path / "whole"), "episodes=2", "option=climb", "--trust"]) == 0
    assert "climb" in capsys.readouterr().out
    assert main(["evaluate", str(tmp_path / "whole"), "episodes=2", "uniform=true", "--trust"]) == 0


def test_the_report_names_the_options_as_text(tmp_path, short_samples):
    env = tro.make_env("FourRooms", 6)
    options = [Option(0, 3, in_top_half, name="$\\up$ <b>"), Option(name="free")]
    agent = tro.make_agent(env.observation_spec, env.action_spec, options=options)
    page = tro.write_report(agent, env, tmp_path / "report.html").read_text()
    assert "$\\up$ &lt;b&gt;" in page
    table = read_table(tmp_path / "report/choice.csv")
    games = {row["options chosen by"]: row["games"] for row in table}
    assert games["its own selector"] == games["a uniform selector"] == "8"


def test_a_saved_agent_is_whole_and_asks_again_only_for_nameless_functions(walker, tmp_path):
    env, inner = tro.make_env("FourRooms", 2), tro.load_agent(walker)
    named = [Option(inner, 2, index=k) for k in (0, 3)] + [Option(partial(move, way=1), 0.5)]
    for options in (named, [*named, Option(initiation=lambda td: in_top_half(td), name="mine")]):
        agent = tro.make_agent(env.observation_spec, env.action_spec, options=options, eps_init=1)
        path = tro.save_agent(agent, tmp_path / "agent.torchrl")
        again = {} if options is named else {"options": options}
        assert_close(play(tro.load_agent(path, trust=True, **again)), play(agent))
    with pytest.raises(tro.UsageError, match=r"initiation of the option 'mine'.*options=\["):
        tro.load_agent(path, trust=True)


def test_a_run_with_a_lambda_resumes_once_that_is_passed_again(tmp_path):
    agent = {"options": [Option(lambda td: move(td, 0), 2), Option()]}
    tro.train("oc_hd", **ROOMS, agent=agent, total_frames=32, run_dir=tmp_path)
    with pytest.raises(tro.UsageError, match="Pass it again"):
        tro.train(resume=tmp_path, total_frames=64)
    assert tro.train(resume=tmp_path, total_frames=64, agent=agent)["frames"] == 64


def test_a_uniform_selector_stands_in_only_while_it_is_evaluated():
    env = tro.make_env("CartPole-v1", 4)
    options = [Option(0, 1), Option(1, 1), Option(0, 1, lambda td: False)]
    agent = tro.make_agent(
        env.observation_spec, env.action_spec, options=options, selector="softmax"
    )
    agent.selector.logits.bias.data[0] = 50.0
    evenly = tro.evaluate(agent, env, 40, uniform=True)["option_use"]
    assert evenly == pytest.approx([0.5, 0.5, 0], abs=0.06)
    assert tro.evaluate(agent, env, 4)["option_use"] == [1, 0, 0]


class WithGoal(Plane):
    observation_space = Plane.observation_space.__class__(
        goal=Plane.action_space, **Plane.observation_space.spaces
    )

    def step(self, action):
        seen, *rest = super().step(action)
        return seen | {"goal": self.action_space.high}, *rest


@pytest.mark.parametrize("source", ["options_from", "init_from"])
def test_found_options_serve_on_a_task_that_adds_a_goal(source, tmp_path):
    found = {"num_options": 3, "ignore": ["noise"]}
    tro.train("metra", Plane, agent=found, total_frames=96, run_dir=tmp_path / "found", **SMALL)
    agents = [tro.load_agent(tmp_path / "found")]

    class Peek(tro.Callback):
        def on_start(self, run):
            tro.save_agent(run.agent, tmp_path / "start.torchrl")

    settings = {source: tmp_path / "found", "total_frames": 64, "run_dir": tmp_path / "goal"}
    tro.train("dac", WithGoal, callbacks=[Peek()], **settings, **SMALL)
    agents += [tro.load_agent(tmp_path / "start.torchrl"), tro.load_agent(tmp_path / "goal")]
    seen = {
        name: torch.randn(5, size) for name, size in [("goal", 2), ("position", 2), ("noise", 1)]
    }
    passes = [tro.AgentPass(agent, agent.initial_state(5).update(seen)) for agent in agents]
    first, started, trained = (each.shown_policies().mode() for each in passes)
    if source == "options_from":  # each found option comes with two durations
        started, trained = started[:, ::2], trained[:, ::2]
    assert_close(started, first)
    assert trained.allclose(first) == (source == "options_from")
    moved = tro.AgentPass(
        agents[2], agents[2].initial_state(5).update(seen | {"goal": seen["goal"] + 1})
    )
    assert not moved.option_probs.equal(passes[2].option_probs)


@pytest.mark.parametrize("source", ["options_from", "init_from"])
def test_a_run_that_starts_from_another_takes_its_given_agents_as_they_were(
    source, walker, tmp_path
):
    options = [{"policy": str(walker), "termination": 2}, {}]
    tro.train("dac", **ROOMS, agent={"options": options}, total_frames=32, run_dir=tmp_path / "a")
    shutil.rmtree(walker)
    tro.train(**{source: tmp_path / "a"}, seed=1, run_dir=tmp_path / "b")
    assert_close(*(tro.load_agent(tmp_path / name).given.policies.state_dict() for name in "ab"))


def test_options_given_at_the_start_outlast_a_resume_without_checkpoints(walker, tmp_path):
    tro.train("oc", **ROOMS, seed=1, total_frames=64, run_dir=tmp_path / "other")
    first, second = ([{"policy": str(tmp_path / n)}, {}] for n in ("walker", "other"))
    tro.train("dac", **ROOMS, agent={"options": first}, total_frames=32, run_dir=tmp_path / "a")
    tro.train(init_from=tmp_path / "a", agent={"options": second}, run_dir=tmp_path / "b")
    whole = tro.load_agent(tmp_path / "b").state_dict()
    shutil.rmtree(tmp_path / "b/checkpoints")
    for name in ("summary.json", "metrics.csv"):
        (tmp_path / "b" / name).unlink()
    tro.train(resume=tmp_path / "b")
    assert_close(tro.load_agent(tmp_path / "b").state_dict(), whole)


@pytest.mark.cuda
def test_given_options_train_report_and_serve_an_option_env_on_cuda(tmp_path, walker):
    options = [
        Option(policy=partial(move, way=0), termination=[2, 4], initiation=in_top_half),
        Option(policy=tro.load_agent(walker), termination=0.5),
        Option(reward=climbs, termination=in_top_half),
        *Option.primitives(4),
    ]
    run_dir = tmp_path / "run"
    tro.train("dac", **ROOMS, agent={"options": options}, total_frames=64, run_dir=run_dir)
    agent = tro.load_agent(run_dir, trust=True).cuda()
    env = tro.make_env("FourRooms", 2, device="cuda", max_steps=20)
    tro.write_report(agent, env, tmp_path / "report.html")
    steps = tro.OptionEnv(env, agent, gamma=0.9).rollout(8, break_when_any_done=False)
    assert steps["next", "reward"].is_cuda
    assert steps["steps_to_next_obs"].min() >= 1
