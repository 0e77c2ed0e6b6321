"""Times `specs/mla_decode.toml` on a GPU: `python -m benchmarks.attention`. Needs PyTorch.

`--flashmla FILE` also times FlashMLA, given the `_flashmla_extension_C` library of a vLLM wheel for the same PyTorch.
"""

import argparse
import time
from functools import partial

import torch

import kgen
from kgen.bench.pytorch import input_sets, microseconds

KEY_WIDTH, VALUE_WIDTH, PAGE = 576, 512, 64
# Batch, query tokens, heads, mean length, and the lengths' deviation.
CASES = (
    (128, 1, 16, 4096, 0),
    (128, 1, 16, 4096, 2048),
    (128, 1, 64, 4096, 0),
    (128, 1, 128, 4096, 0),
    (128, 2, 128, 4096, 0),
    (32, 1, 16, 16384, 0),
    (1, 1, 16, 32768, 0),
    (1, 1, 128, 32768, 0),
    (8, 1, 16, 1024, 0),
)
UNTUNED_CASES = (
    (37, 1, 32, 2500, 1200),
    (200, 3, 16, 1500, 700),
    (5, 1, 128, 20000, 9000),
    (700, 1, 40, 300, 150),
    (24, 3, 64, 7000, 3000),
)
LENGTHS = (100, 4096, 131072)
SPREADS_AND_MEANS = (
    (0.001, 0),
    (0.01, 0),
    (0.1, 0),
    (0.5, 0),
    (1, 0),
    (3, 0),
    (10, 0),
    (100, 0),
    (0.007, 1),
    (1, 1),
    (1, 4),
)


def make_inputs(tokens, heads, lengths):
    """Standard normal values, in shuffled pages."""
    pages = (lengths + PAGE - 1) // PAGE
    used = torch.arange(int(pages.max())) < pages[:, None]
    table = torch.zeros(used.shape, dtype=torch.int32)
    table[used] = torch.randperm(int(pages.sum()), dtype=torch.int32)
    shapes = (len(lengths), tokens, heads, KEY_WIDTH), (int(pages.sum()), PAGE, 1, KEY_WIDTH)
    q, cache = (torch.randn(shape, device="cuda", dtype=torch.bfloat16).to(torch.float8_e4m3fn) for shape in shapes)
    return q, cache, table.cuda(), lengths.cuda()


def first_request_error(out, q, cache, table, lengths, scale=1 / 24):
    """Relative L2 against float64."""
    length, tokens = int(lengths[0]), q.shape[1]
    keys = cache.view(torch.uint8)[table[0].long()].view(cache.dtype).double().flatten(0, 2)[:length]
    scores = q[0].double() @ keys.T * scale
    hidden = torch.arange(length) > length - tokens + torch.arange(tokens)[:, None, None]
    answer = scores.masked_fill(hidden.cuda(), -torch.inf).softmax(-1) @ keys[:, :VALUE_WIDTH]
    return float((out[0].double() - answer).norm() / answer.norm())


def flashmla(q, cache, table, lengths, scale=1 / 24):
    """A call that, like ours, is given a plan made earlier."""
    operators, one = torch.ops._flashmla_extension_C, torch.ones(1, device="cuda")
    plan = operators.get_mla_decoding_metadata_dense_fp8(lengths, q.shape[1] * q.shape[2], 1)
    return lambda q, cache, table, lengths: operators.fwd_kvcache_mla_fp8(
        q, cache, VALUE_WIDTH, lengths, table, scale, True, *plan, one, one
    )


def make_sets(batch, tokens, heads, mean, deviation):
    """The sets of inputs, and the least bytes and operations of a call."""
    torch.manual_seed(0)
    lengths = (torch.randn(batch) * deviation + mean).clamp(min=tokens).int()
    keys = int(lengths.sum())
    moved = keys * KEY_WIDTH + batch * tokens * heads * (KEY_WIDTH + 2 * VALUE_WIDTH)
    operations = 2 * keys * tokens * heads * (KEY_WIDTH + VALUE_WIDTH)
    return input_sets(lambda: make_inputs(tokens, heads, lengths), moved), moved, operations


def rested(call, sets):
    """The larger cases reach the card's power limit, so each timing starts from rest."""
    time.sleep(0.2)
    return microseconds(call, sets)


def measure(decode, case, has_peer):
    """A row of the table. With a shared plan, the time is that of the main and combining kernels."""
    sets, moved, operations = make_sets(*case)
    plan = decode.plan(sets[0][-1])
    call = partial(decode, causal=True, plan=plan)
    planned = rested(call, sets)
    other = torch.zeros(1, device="cuda").neg_  # It does not let the next kernel start early, as ours do.
    apart = rested(lambda *inputs: (other(), call(*inputs)), sets) - microseconds(other, [()])
    whole = rested(lambda *inputs: decode(*inputs, causal=True), sets)
    error = first_request_error(decode(*sets[0], causal=True)[0], *sets[0])
    cells = [
        *case[:3],
        f"normal{case[3:]}" if case[4] else case[3],
        *(f"{each:.1f}" for each in (planned, apart, whole)),
    ]
    cells += [f"{moved / planned / 1e3:,.0f}", f"{operations / planned / 1e6:.0f}", f"{error:.2%}"]
    if has_peer:
        peer = flashmla(*sets[0])
        cells += [f"{rested(peer, sets):.1f}", f"{first_request_error(peer(*sets[0])[0], *sets[0]):.2%}"]
    return cells


def errors(decode, length, spread, mean, has_peer):
    """128 requests share the same pages, so that none is split. Scores have a deviation of about `spread`."""
    q, cache, table, lengths = make_inputs(1, 64, torch.tensor([length], dtype=torch.int32))
    cache = (cache.bfloat16() + mean).to(cache.dtype)
    inputs = q.expand(128, -1, -1, -1).contiguous(), cache, table.repeat(128, 1), lengths.repeat(128)
    outs = [decode(*inputs, scale=spread / 24)[0]]
    if has_peer:
        outs.append(flashmla(*inputs, spread / 24)(*inputs)[0])
    return " / ".join(f"{first_request_error(out, *inputs, spread / 24):.2%}" for out in outs)


def print_table(heading, rows):
    print("\n|", " | ".join(map(str, heading)), "|\n" + "|---" * len(heading) + "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flashmla", metavar="FILE")
    if peer := parser.parse_args().flashmla:
        torch.ops.load_library(peer)
    decode = kgen.load("specs/mla_decode.toml").mla_decode
    heading = ["Batch", "Query tokens", "Heads", "Length", "kgen", "Apart", "With planning", "GB/s", "TFLOP/s", "Error"]
    heading += ["FlashMLA", "Its error"] * bool(peer)
    print(torch.cuda.get_device_name())
    print_table(heading, (measure(decode, case, bool(peer)) for case in CASES + UNTUNED_CASES))
    rows = ([*data, *(errors(decode, length, *data, bool(peer)) for length in LENGTHS)] for data in SPREADS_AND_MEANS)
    print_table(["Scores' deviation", "Values' mean", *LENGTHS], rows)


if __name__ == "__main__":
    main()
