"""The fingerprint covers all that decides the logits, and nothing else."""

import json
import shutil
from pathlib import Path

import pytest

from headstart.engine.model.fingerprint import fingerprints
from tests.support.models import swap_two_tokens


def names(folder):
    return fingerprints(str(folder), None, "torch.float32", None)


@pytest.fixture
def folder(tmp_path, tiny):
    """A model whose weights are in a shard that the fingerprint of format 1 did not look for."""
    folder = Path(shutil.copytree(tiny, tmp_path / "model"))
    (folder / "model.safetensors").rename(folder / "part-1.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"any": "part-1.safetensors"}}))
    return folder


@pytest.mark.parametrize(
    "name", ["part-1.safetensors", "tokenizer_config.json", "chat_template.jinja", "added_tokens.json"]
)
def test_a_change_to_a_file_that_format_1_left_out_changes_it(folder, name):
    before = names(folder)
    with (folder / name).open("ab") as file:
        file.write(b" ")
    assert (names(folder).current != before.current, names(folder).format_1) == (True, before.format_1)


def test_two_swapped_token_ids_change_it(folder):
    before = names(folder)
    swap_two_tokens(folder)
    assert names(folder).current != before.current


def test_the_folders_name_and_files_that_are_not_loaded_leave_it_alone(folder):
    before = names(folder)
    for name in ("README.md", "unused.safetensors", "vocab.json"):
        (folder / name).write_text("anything")
    assert names(folder.rename(folder.with_name("moved"))) == before
