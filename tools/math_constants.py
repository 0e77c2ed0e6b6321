"""Prints the constants of `templates/lib/math` that are not plain series. Needs mpmath."""

import mpmath as mp

mp.mp.prec = 1500
TAIL_PIVOT = 3


def normal_tail_coefficients(terms: int, reach: int) -> tuple[list[float], float]:
    """P, for which Q(a) = exp(-a**2 / 2) * P(a / (a + pivot) - 1/2) / (a + pivot), up to a = `reach`."""

    def exact(centred: mp.mpf) -> mp.mpf:
        a = TAIL_PIVOT * (0.5 + centred) / (0.5 - centred)
        return mp.erfc(a / mp.sqrt(2)) / 2 * mp.exp(a * a / 2) * (a + TAIL_PIVOT)

    with mp.workprec(200):
        coefficients, error = mp.chebyfit(exact, [-0.5, reach / (reach + TAIL_PIVOT) - 0.5], terms, error=True)
    return [float(coefficient) for coefficient in reversed(coefficients)], float(error)


def in_doubles(value: mp.mpf, parts: int) -> list[float]:
    return [float(value), *in_doubles(value - float(value), parts - 1)] if parts else []


if __name__ == "__main__":
    print("normal tail, f32:", *normal_tail_coefficients(11, 15))
    print("normal tail, f64:", *normal_tail_coefficients(26, 40))
    print("ln 2:", in_doubles(mp.log(2), 2))
    print("pi / 2:", in_doubles(mp.pi / 2, 3))
    print("gelu_tanh:", [in_doubles(mp.sqrt(8 / mp.pi) * mp.mpf(factor), 2) for factor in ("1", "0.044715")])
    print("2 / pi:", ", ".join(f"0x{int(2 / mp.pi * 2 ** (64 * word)) % 2**64:016X}" for word in range(20)))
