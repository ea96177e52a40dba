"""Claiming a folder while a twin build tidies it."""

from pathlib import Path

from benchmark_builder.writing import workspace


def test_a_claim_whose_draft_a_finishing_twin_sweeps_away_is_made_again(tmp_path, monkeypatch):
    make = Path.mkdir

    def make_and_sweep_once(path, **options):
        make(path, **options)
        monkeypatch.undo()
        workspace.clear(tmp_path)

    monkeypatch.setattr(Path, "mkdir", make_and_sweep_once)
    workspace.claim(tmp_path, "id", "hdf5", False)
    assert (tmp_path / ".work/claim").read_text() == "id hdf5\n"
