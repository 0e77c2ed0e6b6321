"""Swaps kgen's rms_norm, rope and silu_mul into a small Llama from `transformers`, and checks the logits."""

from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama import modeling_llama as llama

import kgen

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # With no GPU, the emulator runs the kernels.
ops = kgen.load(Path(__file__).parents[2] / "specs/transformer.toml", target="sm_90a")


def rms_norm(self, x):
    return ops.rms_norm(x, self.weight, self.variance_epsilon)


def mlp(self, x):
    return self.down_proj(ops.silu_mul(self.gate_proj(x), self.up_proj(x)))


def rope(q, k, cos, sin):
    (cos,), (sin,) = cos, sin  # One table serves the batch, so its sequences must share their positions.
    return ops.rope(q, k, cos, sin)


torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=1000,
    hidden_size=128,
    intermediate_size=352,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    initializer_range=0.1,  # Large enough that attention depends on the positions.
    use_cache=False,
)
model = LlamaForCausalLM(config).to(DEVICE).eval()
tokens = torch.randint(config.vocab_size, (2, 24), device=DEVICE)

with torch.no_grad():
    for module in model.modules():
        if isinstance(module, llama.LlamaRMSNorm):
            module.weight.uniform_(0.5, 1.5)
    expected = model(tokens).logits

    llama.LlamaRMSNorm.forward, llama.LlamaMLP.forward, llama.apply_rotary_pos_emb = rms_norm, mlp, rope
    for name, swapped in {"eager": model, "compiled": torch.compile(model, fullgraph=True)}.items():
        logits = swapped(tokens).logits
        torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4)
        print(f"{name}: logits of up to {expected.abs().max():.1f} agree within {(logits - expected).abs().max():.1e}")
