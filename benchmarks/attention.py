"""Times `specs/mla_decode.toml` on a GPU: `python -m benchmarks.attention`. Needs PyTorch."""

import torch

import kgen
from benchmarks.timing import input_sets, microseconds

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


def make_inputs(tokens, heads, lengths):
    """Standard normal values, in shuffled pages."""
    pages = (lengths + PAGE - 1) // PAGE
    used = torch.arange(int(pages.max())) < pages[:, None]
    table = torch.zeros(used.shape, dtype=torch.int32)
    table[used] = torch.randperm(int(pages.sum()), dtype=torch.int32)
    shapes = (len(lengths), tokens, heads, KEY_WIDTH), (int(pages.sum()), PAGE, 1, KEY_WIDTH)
    q, cache = (torch.randn(shape, device="cuda", dtype=torch.bfloat16).to(torch.float8_e4m3fn) for shape in shapes)
    return q, cache, table.cuda(), lengths.cuda()


def first_request_error(out, q, cache, table, lengths):
    """Relative L2 against float64."""
    length, tokens = int(lengths[0]), q.shape[1]
    keys = cache.view(torch.uint8)[table[0].long()].view(cache.dtype).double().flatten(0, 2)[:length]
    scores = q[0].double() @ keys.T / 24
    hidden = torch.arange(length) > length - tokens + torch.arange(tokens)[:, None, None]
    answer = scores.masked_fill(hidden.cuda(), -torch.inf).softmax(-1) @ keys[:, :VALUE_WIDTH]
    return float((out[0].double() - answer).norm() / answer.norm())


def measure(decode, batch, tokens, heads, mean, deviation):
    """A row of the table. With a shared plan, the time is that of the main and combining kernels."""
    torch.manual_seed(0)
    lengths = (torch.randn(batch) * deviation + mean).clamp(min=tokens).int()
    keys = int(lengths.sum())
    moved = keys * KEY_WIDTH + batch * tokens * heads * (KEY_WIDTH + 2 * VALUE_WIDTH)
    sets = input_sets(lambda: make_inputs(tokens, heads, lengths), moved)
    plan = decode.plan(sets[0][-1])
    planned = microseconds(lambda *inputs: decode(*inputs, causal=True, plan=plan), sets)
    whole = microseconds(lambda *inputs: decode(*inputs, causal=True), sets)
    error = first_request_error(decode(*sets[0], causal=True)[0], *sets[0])
    operations = 2 * keys * tokens * heads * (KEY_WIDTH + VALUE_WIDTH)
    length = f"normal({mean}, {deviation})" if deviation else mean
    rates = f"{moved / planned / 1e3:,.0f} | {operations / planned / 1e6:.0f}"
    return f"| {batch} | {tokens} | {heads} | {length} | {planned:.1f} | {whole:.1f} | {rates} | {error:.2%} |"


def main():
    decode = kgen.load("specs/mla_decode.toml").mla_decode
    print(torch.cuda.get_device_name())
    print("| Batch | Query tokens | Heads | Length | us, plan shared | us, with planning | GB/s | TFLOP/s | Error |")
    print("|---" * 9 + "|")
    for case in CASES:
        print(measure(decode, *case), flush=True)


if __name__ == "__main__":
    main()
