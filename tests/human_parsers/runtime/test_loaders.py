import joblib
import torch

from human_parsers.runtime.loaders import default_jobs


def test_a_gpu_rank_shares_the_cores_only_with_the_ranks_on_its_own_machine(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 32)
    monkeypatch.setenv("WORLD_SIZE", "64")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert default_jobs(torch.device("cuda")) == 8
    assert default_jobs(torch.device("cpu")) == 0
