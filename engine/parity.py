"""The check at load that a model gives the same logits on our pool as in plain transformers.

Some architectures go wrong without any error: those with convolution or state-space layers, for example,
which keep state outside attention.
"""

import sys
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface, AttentionMaskInterface

from headstart.engine.batch import Floats, Wanted, plain_span
from headstart.engine.runner import Runner
from headstart.schemas.errors import UnusableModel
from headstart.sessions.prompt.branches import Tokens

SAMPLE_TEXT = "Prices, oldest first:\n101.5\n102.75\n99.1\nWhich way did the price go, and by how much did it move?"
TRUNK = 16
BRANCH = 6
CELLS = TRUNK + 3 * BRANCH
FLOAT32_TOLERANCE = 1e-3
# Of the logits' range. A model that 16-bit integers move further runs in float32.
INT16_TOLERANCE_OF_RANGE = 0.005
# Narrower types round differently when the same sums are taken in another order.
NARROW_TOLERANCE_OF_RANGE = 0.05

REFERENCE_ATTENTION = "headstart_reference"


class Mismatch(UnusableModel):
    pass


class ParityCheck:
    """Make it while the model is still plain, and call `verify` once it runs on the pool."""

    def __init__(self, network: Any, sample: Tokens) -> None:
        sample = (sample * CELLS)[:CELLS]
        self._trunk = sample[:TRUNK]
        self._first, self._second, self._neighbour = (
            sample[start : start + BRANCH] for start in range(TRUNK, CELLS, BRANCH)
        )
        # What follows the neighbour only pads it, so that one pass reads the weights for all three.
        prompts = self._trunk + self._first, self._trunk + self._second, self._neighbour + self._trunk
        if network.dtype != torch.float32:
            network.set_attn_implementation(REFERENCE_ATTENTION)
        with torch.inference_mode():
            logits = network(torch.tensor(prompts, device=network.device), use_cache=False).logits
        rows = logits[0, TRUNK:], logits[1, TRUNK:], logits[2, :BRANCH]
        self._expected = torch.cat(rows).float().numpy(force=True)

    def verify(self, runner: Runner, float32: bool) -> None:
        """Resumes a cached trunk with two branches, beside an unrelated prompt."""
        trunk, first, second, neighbour = np.split(np.arange(CELLS), range(TRUNK, CELLS, BRANCH))
        runner.run([[plain_span(self._trunk, trunk, Wanted())]])
        wanted = Wanted(BRANCH, logits=True)
        branches = [
            plain_span(self._first, np.concatenate([trunk, first]), wanted),
            plain_span(self._second, np.concatenate([trunk, second]), wanted),
        ]
        results = runner.run([branches, [plain_span(self._neighbour, neighbour, wanted)]])
        logits = np.concatenate([result.logits for result in results])
        int16 = runner.pool.keys[0].dtype == torch.int16
        # No answer is read at a prompt's first token. Its huge activations cancel in the last layer, and its rounding
        # does not.
        rows = np.arange(len(logits)) != 2 * BRANCH if int16 else slice(None)
        compare(logits[rows], self._expected[rows], float32, int16=int16)


def compare(logits: Floats, expected: Floats, float32: bool, *, int16: bool = False) -> None:
    error = float(np.abs(logits - expected).max())
    share = INT16_TOLERANCE_OF_RANGE if int16 else NARROW_TOLERANCE_OF_RANGE
    tolerance = FLOAT32_TOLERANCE if float32 and not int16 else share * float(np.ptp(expected))
    if not error <= tolerance:
        raise Mismatch(
            f"it failed the parity check: its logits on the KV pool differ from plain transformers' "
            f"by {error:.2g}, and {tolerance:.2g} is allowed"
        )


def _reference_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **given: Any,
) -> tuple[torch.Tensor, None]:
    """The model's own plain attention, in float32.

    In 16 bits, transformers' eager attention rounds each q·k. Qwen 2's biases make those so large that the softmax is
    then wrong, or overflows. SDPA does not round them, but leaves out Gemma 2's cap on scores.
    """
    if attention_mask is not None:
        # A score can be larger than what float16's mask takes away.
        hidden = attention_mask == torch.finfo(attention_mask.dtype).min
        attention_mask = attention_mask.float().masked_fill(hidden, torch.finfo(torch.float32).min)
    eager = sys.modules[type(module).__module__].eager_attention_forward
    output, _ = eager(module, query.float(), key.float(), value.float(), attention_mask, **given)
    return output.to(value.dtype), None


AttentionInterface.register(REFERENCE_ATTENTION, _reference_attention)
AttentionMaskInterface.register(REFERENCE_ATTENTION, AttentionMaskInterface()["eager"])
