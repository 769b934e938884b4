import gc
import re

import pytest
import torch

# These take long, so only `make test-all` runs them. Most are variants of a quicker test.
SLOW = re.compile(
    "|".join(
        [
            r"after_twenty_kills|a_deadline_saves_a_run|a_failed_job_is",
            r"an_install_trains.*\[git",
            r"no_worker_outlives.*\[kill",
            r"a_launcher_plugin_runs|a_signal_to_a_run_and_all.*\[joblib",
            r"a_signal_to_every_process|kills_lose_one_interval.*\[evaluation",
            r"compiled_extensions_train",
            r"stock_dqn_rests.*\[parallel|scripts_act_on_raw.*\[workers|the_multi_sync_collector",
            r"a_report_has_the_sections.*Pong|the_usual_first_tasks.*(Cartpole|PointMaze)",
            r"it_learns_cartpole\[ppg|nor_do_those_of_a_parallel_env",
            r"compiled_updates_match.*\[idaac-cpu",
            r"(seeds_repeat|an_atari_game_continues|from_training_to_a_report).*\[parallel",
            r"the_same_seed_gives_the_same_weights\[overrides[13]",
            r"two_ranks_learn_and_exit",
            r"every_algorithm_learns_from_them\[dict",
            r"every_algorithm_leaves_a_complete_run.*Hopper",
            r"idaac_logs_its_diagnostics.*option_idaac-procgen",
            r"exported_agent_plays.*\[(flat gru|lstm-pt2|stacked-onnx)",
        ]
    )
)


def pytest_itemcollected(item):
    if SLOW.search(item.name):
        item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # or every collection would walk through all that torch has imported


def pytest_sessionfinish():
    gc.unfreeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def seeded():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def short_samples(monkeypatch):
    monkeypatch.setattr("torchrl_options.analysis.report.SAMPLE_STEPS", 40)
    monkeypatch.setattr("torchrl_options.analysis.report.FORCED_STEPS", 32)
    monkeypatch.setattr("torchrl_options.cli.commands.VIDEO_STEPS", 12)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def uncompiled_graphs(monkeypatch):
    """Graphs run as they were traced, which shows the same and takes no compiler."""
    monkeypatch.setattr(torch._inductor, "standalone_compile", lambda graph, *_, **__: graph)
