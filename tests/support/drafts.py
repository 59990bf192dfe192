"""A pair of tiny models that often agree."""

import shutil

import torch
from safetensors.torch import load_file, save_file


def save_like(model, folder):
    shutil.copytree(model, folder, dirs_exist_ok=True)
    weights = load_file(folder / "model.safetensors")
    head = weights["lm_head.weight"]
    noise = 0.05 * torch.randn(head.shape, generator=torch.Generator().manual_seed(0))
    save_file(
        weights | {"lm_head.weight": (head + noise).to(head.dtype)}, folder / "model.safetensors", {"format": "pt"}
    )
    return str(folder)


def always_draft(monkeypatch):
    """Between models of one size drafts never pay, and would be turned off."""
    monkeypatch.setattr("headstart.engine.drafter.draft_length", lambda *_: 3)
