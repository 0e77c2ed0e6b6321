"""The conformance suite: what is run on a GPU by `record.py`, and again in the emulator by the tests."""

import itertools
from typing import NamedTuple

import numpy as np

from tests.ptx import collective
from tests.ptx.boxes import boxes
from tests.ptx.probes import FLOATS, bits_of, element, expand, probes
from tests.ptx.seeded import digest, random_bits

INT = "<u16,u32,u64,s16,s32,s64>"
BIT = "<b16,b32,b64>"
WORDS = "<u32,u64,s32,s64>"
ROUND = "<rn,rz,rm,rp>"
HALF = "<f16,f16x2>"
BRAIN = "<bf16,bf16x2>"
FLOAT_TESTS = "<eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan>"
UNARY, BINARY, TERNARY = "T = T", "T = T T", "T = T T T"


def integer():
    yield from probes(f"<add,sub,min,max,div,rem,mul.lo,mul.hi>.{INT}", BINARY)
    yield from probes("<add.sat,sub.sat,min.relu,max.relu>.s32", BINARY)
    yield from probes("<add,min,max>.<u16x2,s16x2>", BINARY)
    yield from probes("<abs,neg>.<s16,s32,s64>", UNARY)
    yield from probes(f"<mad.lo,mad.hi,sad>.{INT}", TERNARY)
    yield from probes("<mad,mad24>.hi.sat.s32", TERNARY)
    yield from probes("mul.wide.<u16,s16,u32,s32>", "W = T T")
    yield from probes("mad.wide.<u16,s16,u32,s32>", "W = T T W")
    yield from probes("mul24.<lo,hi>.<u32,s32>", BINARY)
    yield from probes("mad24.<lo,hi>.<u32,s32>", TERNARY)
    yield from probes("<dp4a,dp2a.lo,dp2a.hi>.<u32,s32>.<u32,s32>", TERNARY)
    for first in ("add", "sub"):
        chain = f"{first}.cc.T x, a, b; OP x, c, d; addc.T y, 0, 0;"
        yield from probes(f"<addc,subc>.cc.{WORDS}", "T T = T T T T", chain, f"after {first}")
    yield from probes(f"mad.<lo,hi>.cc.{WORDS}", "T T = T T T", "OP x, a, b, c; madc.hi.T y, a, b, c;")


def bitwise():
    yield from probes("<and,or,xor>.<pred,b16,b32,b64>", BINARY)
    yield from probes("<not,mov>.<pred,b16,b32,b64>", UNARY)
    yield from probes(f"cnot.{BIT}", UNARY)
    yield from probes(f"<shl,shr>.{BIT}", "T = T count")
    yield from probes(f"shr.{INT}", "T = T count")
    yield from probes("shf.<l,r>.<clamp,wrap>.b32", "T = T T count")
    yield from probes("<popc,clz>.<b32,b64>", "u32 = T")
    yield from probes("brev.<b32,b64>", UNARY)
    yield from probes(f"bfind<,.shiftamt>.{WORDS}", "u32 = T")
    in_range = "and.b32 {0}, {0}, 255; and.b32 {1}, {1}, 255;"
    yield from probes(f"bfe.{WORDS}", "T = T count count", in_range.format(*"bc") + "OP x, a, b, c;")
    yield from probes("bfi.<b32,b64>", "T = T T count count", in_range.format(*"cd") + "OP x, a, b, c, d;")
    yield from probes("szext.<clamp,wrap>.<u32,s32>", "T = T count")
    yield from probes("bmsk.<clamp,wrap>.b32", "T = count count")
    yield from probes("prmt.b32<,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16>", "b32 = b32 b32 b32")
    for table in (0, 0x1A, 0x80, 0x96, 0xEA, 0xFF):
        yield from probes("lop3.b32", TERNARY, f"OP x, a, b, c, {table};", str(table))
    yield from probes("mov.b64", "T = b32 b32", "OP x, {a, b};", "packing 2")
    yield from probes("mov.b64", "T = b16 b16 b16 b16", "OP x, {a, b, c, d};", "packing 4")
    yield from probes("mov.b32", "b16 b16 = T", "OP {x, y}, a;", "unpacking 2")
    yield from probes("mov.b64", "b16 b16 = T", "OP {_, x, _, y}, a;", "unpacking 4")


def floating():
    yield from probes("<add,sub,mul><,.rn,.rz,.rm,.rp><,.ftz><,.sat>.f32", BINARY)
    yield from probes(f"<add,sub,mul,div>.{ROUND}.f64", BINARY)
    yield from probes(f"<add,sub,mul>.rn<,.ftz><,.sat>.{HALF}", BINARY)
    yield from probes(f"<add,sub,mul>.rn.{BRAIN}", BINARY)
    yield from probes(f"fma.{ROUND}<.f32,.ftz.f32,.sat.f32,.f64>", TERNARY)
    yield from probes("mad.rn.<f32,f64>", TERNARY)
    yield from probes(f"fma.rn<,.ftz><,.sat,.relu>.{HALF}", TERNARY)
    yield from probes(f"fma.rn<,.relu>.{BRAIN}", TERNARY)
    yield from probes(f"div.{ROUND}<,.ftz>.f32", BINARY)
    yield from probes(f"<rcp,sqrt>.{ROUND}.<f32,ftz.f32,f64>", UNARY)
    yield from probes("<abs,neg>.<f32,ftz.f32,f64,f16,ftz.f16,f16x2,bf16,bf16x2>", UNARY)
    yield from probes("copysign.<f32,f64>", BINARY)
    yield from probes("<min,max><,.ftz><,.NaN><,.xorsign.abs>.<f32,f16,f16x2>", BINARY)
    yield from probes(f"<min,max><,.NaN><,.xorsign.abs>.{BRAIN}", BINARY)
    yield from probes("<min,max>.f64", BINARY)
    yield from probes("testp.<finite,infinite,number,notanumber,normal,subnormal>.<f32,f64>", "pred = T")
    # These results are within a few ulp of the smallest normal number, where flushing has to decide.
    near_one = "and.b32 b, b, 7; add.u32 b, b, 0x3F7FFFFC;"
    near_least = "and.b32 a, a, 3; add.u32 a, a, 0x800000;"
    for pattern, sources in (("<mul,div>", "a, b"), ("fma", "a, b, 0f80000000")):
        body = f"{near_least} {near_one} OP x, {sources};"
        yield from probes(f"{pattern}.{ROUND}.ftz.f32", "T = u32 u32", body, "near the least normal")
    body = "shr.u64 a, a, 33; sub.u64 a, 0x3810000000000000, a; OP x, a;"
    yield from probes(f"cvt.{ROUND}.ftz.f32.f64", "D = u64", body, "near the least normal")
    for constant in ("1.5", "-2e-3", "0d3FB999999999999A", "0f3DCCCCCD"):
        yield from probes("add.rn.<f32,f64>", UNARY, f"OP x, a, {constant};", constant)


def comparison():
    yield from probes(f"setp.<eq,ne,lt,le,gt,ge>.{INT}", "pred = T T")
    yield from probes("setp.<lo,ls,hi,hs>.<u16,u32,u64>", "pred = T T")
    yield from probes(f"setp.<eq,ne>.{BIT}", "pred = T T")
    yield from probes(f"setp.{FLOAT_TESTS}.<f32,ftz.f32,f64,f16,bf16>", "pred = T T")
    yield from probes("setp.<lt,geu,ne>.<f32,f16x2,ftz.f16x2,bf16x2>", "pred pred = T T", name="pair")
    yield from probes("setp.lt.<and,or,xor>.<s32,f32,f16x2>", "pred pred = T T pred", "OP x|y, a, b, !c;")
    yield from probes("set.<lt,ne>.<u32,s32,f32>.<s16,u32,s64,f32,f64>", "D = T T")
    yield from probes("set.<ge,equ>.<f16.f16,f16.f32,u16.f16,u32.f16,bf16.f32,s32.bf16>", "D = T T")
    yield from probes("set.<ge,equ>.<f16x2.f16x2,u32.f16x2,bf16x2.bf16x2,s32.bf16x2>", "D = T T")
    yield from probes("set.gt.<and,or,xor>.<u32.f32,f32.s32,f16x2.f16x2>", "D = T T pred")
    yield from probes("selp.<b16,s32,u64,f32,f64>", "T = T T pred")
    yield from probes("slct.<b16,f32,u64>.<s32,f32>", "D = D D T")
    yield from probes("slct.ftz.u32.f32", "D = D D T")


def conversion():
    integers = expand("<u,s><8,16,32,64>")
    every = f"<{','.join(integers)}>"
    yield from probes(f"cvt.{every}.{every}", "D = T")
    for result, source in itertools.product(integers, repeat=2):
        wanted, held = (np.iinfo(f"{'uint' if name[0] == 'u' else 'int'}{name[1:]}") for name in (result, source))
        if held.min < wanted.min or held.max > wanted.max:
            yield from probes(f"cvt.sat.{result}.{source}", "D = T")
    yield from probes("cvt.<u16,s16,u32,s32>.<s8,u16,s32>", "b64 = b64", name="in wide registers")
    yield from probes(f"cvt.{ROUND}i.{every}.<f16,f32,f64>", "D = T")
    yield from probes(f"cvt.<rni,rzi>.{INT}.bf16", "D = T")
    yield from probes("cvt.<rmi,rpi>.ftz.<s32,s64>.f32", "D = T")
    yield from probes(f"cvt.{ROUND}.<f16,bf16,f32,f64>.{INT}", "D = T")
    yield from probes("cvt.rn.<f16,f32,f64>.<u8,s8>", "D = T")
    yield from probes(f"cvt.{ROUND}i.<f16.f16,bf16.bf16,f32.f32,ftz.f32.f32,sat.f32.f32,f64.f64>", "D = T")
    yield from probes(f"cvt.{ROUND}.<f16.f32,f16.f64,f32.f64,bf16.f32,bf16.f64,bf16.f16,f16.bf16>", "D = T")
    yield from probes("cvt.<rn,rp>.ftz.bf16.f32", "D = T")
    yield from probes("cvt.<rn,rp>.<ftz,sat>.<f16.f32,f32.f64>", "D = T")
    yield from probes("cvt<,.ftz,.sat>.<f32.f16,f64.f32,f32.f32>", "D = T")
    yield from probes("cvt.<f64.f16,f32.bf16,ftz.f32.bf16,f64.bf16,sat.f64.f64,rn.sat.f32.s32>", "D = T")
    yield from probes("cvt.<rn,rz><.relu,.satfinite,.relu.satfinite>.<f16,bf16>.f32", "D = T")
    yield from probes("cvt.<rn,rz><,.relu><,.satfinite>.<f16x2,bf16x2>.f32", "D = T T")
    yield from probes("cvt.<rna,rna.satfinite,rn,rz,rn.relu>.tf32.f32", "D = T")
    yield from probes("cvt.rn.satfinite<,.relu>.<e4m3x2,e5m2x2>.f32", "D = T T")
    yield from probes("cvt.rn.satfinite<,.relu>.<e4m3x2,e5m2x2>.f16x2", "D = T")
    yield from probes("cvt.rn<,.relu>.f16x2.<e4m3x2,e5m2x2>", "D = T")
    yield from probes("cvt.pack.sat.<u16,s16>.s32", "b32 = s32 s32")
    yield from probes("cvt.pack.sat.<u8,s8>.s32.b32", "b32 = s32 s32 b32")


def memory():
    for space, address in (("global", "[inputs]"), ("shared", "[cell]")):
        around = f"st.{space}.bBITS {address}, a; {{}} ld.{space}.bBITS y, {address};"
        updates = "add.<u32,s32,u64,f32,f64> add.noftz.<f16,f16x2,bf16,bf16x2> <inc,dec>.u32"
        for update in [*updates.split(), f"<min,max>.{WORDS}", "<and,or,xor,exch>.<b32,b64>"]:
            yield from probes(f"atom.{space}.{update}", "T T = T T", around.format(f"OP x, {address}, b;"))
        yield from probes(f"atom.{space}.cas.{BIT}", "T T = T T T", around.format(f"OP x, {address}, b, c;"))
        reduction = around.format(f"OP {address}, b; mov.bBITS x, b;")
        yield from probes(f"red.{space}.<add.f32,max.s32>", "T T = T T", reduction)
    pair = "st.global.v2.b32 [inputs], {a, b}; OP {x, y}, [inputs], {c, d}; ld.global.b32 y, [inputs+4];"
    yield from probes("atom.global.add.v2.f32", "T T = T T T T", pair)
    yield from probes("ld.global.<u8,s8,u16,s16,u32,s32>", "b64 = b64", "OP x, [inputs];")
    yield from probes("ld.global.v2.<u8,s8,s16>", "b32 b32 = b64", "OP {x, y}, [inputs+4];")
    hints = """.reg .b64 policy; createpolicy.fractional.L2::evict_last.b64 policy, 1.0;
        prefetch.global.L2 [inputs]; prefetchu.L1 [inputs]; nanosleep.u32 1;"""
    for hint in expand("<,.L1::evict_last,.L1::no_allocate><,.L2::128B>"):
        yield from probes(f"ld.global.nc{hint}.L2::cache_hint.b32", UNARY, f"{hints} OP x, [inputs], policy;")
    yield from probes("ld.<global.cs,global.cv,volatile.global,relaxed.sys.global>.b32", UNARY, "OP x, [inputs];")
    yield from probes("ldu.global.b32", UNARY, "ld.param.u64 inputs, [inputs_at]; OP x, [inputs+8];")
    narrowing = "st.shared.b64 [cell], a; OP [cell+4], b; ld.shared.b64 x, [cell];"
    yield from probes("st.shared.<u8,s16,b32>", "b64 = b64 b64", narrowing)


def warp():
    yield from probes("shfl.sync.<up,down,bfly,idx>.b32", "T pred = T count b32", "OP x|y, a, b, c, -1;")
    # `m` names the lanes that agree with this one on `b`, and so differs within a warp.
    halves = ".reg .b32 m; vote.sync.ballot.b32 m, b, -1; @!b not.b32 m, m;"
    for name, before, mask in (("whole", "", "-1"), ("halves", halves, "m")):
        usual = f"{before} OP x, a, {mask};"
        yield from probes("vote.sync.<any,all,uni>.pred", "T = pred pred", usual, name)
        yield from probes("vote.sync.ballot.b32", "T = pred pred", f"{before} OP x, !a, {mask};", name)
        yield from probes("redux.sync.<add,min,max>.<u32,s32>", "T = T pred", usual, name)
        yield from probes("redux.sync.<and,or,xor>.b32", "T = T pred", usual, name)
        alike = f"{before} @b mov.bBITS a, 7;"
        yield from probes("match.any.sync.<b32,b64>", "b32 = T pred", f"{alike} OP x, a, {mask};", name)
        yield from probes("match.all.sync.<b32,b64>", "b32 pred = T pred", f"{alike} OP x|y, a, {mask};", name)
    yield from probes("elect.sync", "b32 pred = b32", "OP x|y, -1;")
    for count in ("", "128,"):
        yield from probes("bar.red.<popc.u32,and.pred,or.pred>", "T = pred", f"OP x, 1, {count} a;", count)
    for register in expand("%<laneid,lanemask_eq,lanemask_lt,lanemask_le,lanemask_gt,lanemask_ge,nctaid.x>"):
        yield from probes("mov.u32", UNARY, f"OP x, {register};", register)


FUSING = {
    "product first": "OP p, a, b; add.T x, p, c; sub.T y, p, d;",
    "product second": "OP p, a, b; add.T x, c, p; sub.T y, d, p;",
    "two products": "OP p, a, b; OP q, c, d; add.T x, q, p; mov.bBITS y, a;",
    "two products subtracted": "OP p, a, b; OP q, c, d; sub.T x, p, q; mov.bBITS y, a;",
    "two products in two sums": "OP p, a, b; OP q, c, d; add.T x, p, q; sub.T y, q, p;",
    "second product also summed": "OP p, a, b; OP q, c, d; add.T x, p, q; add.T y, q, a;",
    "first product also summed": "OP p, a, b; OP q, c, d; add.T x, p, q; add.T y, p, c;",
    "first product also stored": "OP y, a, b; OP q, c, d; add.T x, y, q;",
    "product also stored": "OP y, a, b; add.T x, y, c;",
    "product also multiplied": "OP p, a, b; add.T x, p, c; OP y, p, d;",
    "product of a product": "OP p, a, b; OP q, p, c; add.T x, q, d; mov.bBITS y, a;",
    "product twice": "OP p, a, b; add.T x, p, p; sub.T y, p, c;",
    "rounded product": "mul.rn.T p, a, b; add.T x, p, c; mov.bBITS y, a;",
    "rounded sum": "OP p, a, b; add.rn.T x, p, c; add.T y, p, d;",
    "through neg and mov": "OP p, a, b; neg.T q, p; mov.bBITS p, q; add.T x, p, c; sub.T y, d, q;",
    "factor overwritten": "OP p, a, b; add.rn.T a, a, d; add.T x, p, c; mov.bBITS y, a;",
    "across a jump": "OP p, a, b; bra on; on: add.T x, p, c; mov.bBITS y, a;",
    "across a barrier": "OP p, a, b; bar.sync 0; add.T x, p, c; mov.bBITS y, a;",
}


BETWEEN_PRODUCT_AND_SUM = {
    "a guarded load": "@d ld.global.b32 y, [inputs]",
    "a guarded store": "@d st.shared.b32 [cell], a",
    "a guarded move": "@d mov.b32 y, a",
    "a guarded sum": "@d add.f32 y, p, a",
    "a shuffle": "shfl.sync.bfly.b32 y, c, 1, 31, -1",
    "a fence": "fence.acq_rel.gpu",
    "a membar": "membar.cta",
    **{opcode: f"{opcode} y, b, c" for opcode in expand("<div.rn.f32,div.u32,div.s32,rem.u32,rem.s32>")},
    **{opcode: f"{opcode} y, c" for opcode in expand("<rcp,sqrt>.rn.f32")},
}


def random_arithmetic(seed):
    """Products, sums and negations of one another. Each is used, and no two have the same operands."""
    draws = iter(random_bits(f"arithmetic {seed}", 1000).tolist())
    values, unused, pairs, lines = [*"abcd"], [], set(), [".reg .b32 v<10>; mov.b32 x, 0; mov.b32 y, 0;"]
    while len(lines) <= 10:
        opcode = ["mul", "mul", "mul", "mul", "add", "add", "sub", "sub", "neg"][next(draws) % 9]
        sources = [values[-1 - next(draws) % min(len(values), 6)] for _ in range(1 if opcode == "neg" else 2)]
        if frozenset(sources) not in pairs and len(set(sources)) == len(sources):
            pairs.add(frozenset(sources))
            values.append(f"v{len(lines) - 1}")
            unused = [value for value in unused if value not in sources] + values[-1:]
            lines.append(f"{opcode}.f32 {values[-1]}, {', '.join(sources)};")
    return " ".join(
        lines + [f"xor.b32 {name}, {name}, {value};" for name, value in zip("xy" * 5, unused, strict=False)]
    )


def fusing():
    for name, body in FUSING.items():
        yield from probes("mul.<f32,f64,f16,f16x2,bf16x2>", "T T = T T T T", f".reg .bBITS p, q; {body}", name)
    for name, between in BETWEEN_PRODUCT_AND_SUM.items():
        body = f".reg .b32 p; mov.b32 y, c; OP p, a, b; {between}; add.f32 x, p, c;"
        yield from probes("mul.f32", "T T = T T T pred", body, f"across {name}")
    for seed in range(40):
        yield from probes("mul.f32", "T T = angle angle angle angle", random_arithmetic(seed), f"at random {seed}")
    for product, total in itertools.product(("mul", "mul.ftz", "mul.sat"), ("add", "add.ftz", "add.sat")):
        yield from probes(f"{product}.f32", TERNARY, f"OP x, a, b; {total}.f32 x, x, c;", f"then {total}")


class Bound(NamedTuple):
    """The error that the ISA allows an approximate instruction: the largest of these."""

    ulp: float = 0
    relative: float = 0
    absolute: float = 0


BOUNDS = {
    "ex2.approx<,.ftz>.f32": (UNARY, Bound(ulp=2)),
    "lg2.approx<,.ftz>.f32": (UNARY, Bound(relative=2**-22, absolute=2**-22)),
    "<sin,cos>.approx<,.ftz>.f32": ("T = angle", Bound(absolute=2**-20.5)),
    "tanh.approx.f32": (UNARY, Bound(relative=2**-11)),
    "rcp.approx<,.ftz>.f32": (UNARY, Bound(ulp=1)),
    "sqrt.approx<,.ftz>.f32": (UNARY, Bound(relative=2**-23)),
    "rsqrt.approx<,.ftz>.f32": (UNARY, Bound(relative=2**-22.9)),
    "div.<approx,full><,.ftz>.f32": (BINARY, Bound(ulp=2)),
    f"ex2.approx.{HALF}": (UNARY, Bound(relative=2**-9.9)),
    f"ex2.approx.ftz.{BRAIN}": (UNARY, Bound(relative=2**-7)),
    f"tanh.approx.{HALF}": (UNARY, Bound(absolute=2**-10.987)),
    f"tanh.approx.{BRAIN}": (UNARY, Bound(absolute=2**-8)),
    # The ISA states no bound for these. The first have 20 bits of fraction.
    "<rcp,rsqrt>.approx.ftz.f64": (UNARY, Bound(relative=2**-19)),
    "rsqrt.approx.f64": (UNARY, Bound(ulp=1)),
}
APPROXIMATE = {
    probe: bound for pattern, (signature, bound) in BOUNDS.items() for probe in probes(pattern, signature, threads=512)
}
EXACT = {
    family.__name__: list(family())
    for family in (
        integer,
        bitwise,
        floating,
        comparison,
        conversion,
        memory,
        warp,
        fusing,
        boxes,
        *collective.FAMILIES,
    )
}


def as_floats(bits, kind):
    """One result's values, with a packed type's lanes side by side."""
    return bits.astype(f"u{bits_of(kind) // 8}").view(FLOATS[element(kind)])


def summary(probe, results):
    """A digest of every bit but the sign and payload of an f64 NaN, which depend on ptxas's operand order."""
    rows = [
        np.where(np.isnan(as_floats(bits, kind)), np.uint64(2**63 - 1), bits) if kind == "f64" else bits
        for kind, bits in zip(probe.results, results, strict=True)
    ]
    return digest(np.stack(rows).data)
