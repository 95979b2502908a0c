"""The rule as docs/sampling-rule.md states it, in exact arithmetic. It shares no code with the product."""

import itertools
import json
import math
from fractions import Fraction
from pathlib import Path

import numpy as np

F = np.float32
SEED, STEP, FIRST_ROW = 0x0123456789ABCDEF, 2**40 + 5, 2**32 - 1
LN_2, LOG2_E = F(math.log(2)), F(1 / math.log(2))


def philox(counter, key):
    (a, b, c, d), (first, second) = counter, key
    for _ in range(10):
        (high_a, low_a), (high_c, low_c) = divmod(0xD2511F53 * a, 2**32), divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
        first, second = (first + 0x9E3779B9) % 2**32, (second + 0xBB67AE85) % 2**32
    return a, b, c, d


def words(purpose, row, third, fourth):
    key = philox((STEP % 2**32, STEP >> 32, purpose, 0), (SEED % 2**32, SEED >> 32))[:2]
    return philox((row % 2**32, row >> 32, third, fourth), key)


def exact(value):
    return Fraction(float(value))


def fma(a, b, c):
    result = exact(a) * exact(b) + exact(c)
    unit = Fraction(2) ** (math.frexp(result)[1] - 24)
    return F(round(result / unit) * unit)


def horner(x, *coefficients):
    total = F(coefficients[0])
    for coefficient in coefficients[1:]:
        total = fma(total, x, F(coefficient))
    return total


def exp2(x):
    x = max(x, F(-64))
    whole = round(exact(x))
    terms = 0.00015353365, 0.0013398881, 0.009618438, 0.055503324, 0.24022648, LN_2, 1
    return horner(x - F(whole), *terms) * F(2.0**whole)


def masses_of(weights):
    top = max(1, int(F(max(weights)).view(np.uint32)) >> 23)
    return [round(exact(weight) * Fraction(2) ** (166 - top)) for weight in weights]


def pick(masses, row, draw, attempt):
    low, high, *_ = words(1, row, draw, attempt)
    target = (high << 32 | low) * sum(masses) >> 64
    return next(token for token, total in enumerate(itertools.accumulate(masses)) if total > target)


def tokens(values, row, temperature=None, k=2**32, p=1.0):
    order = sorted(range(len(values)), key=lambda token: -values[token])
    weights = values if temperature is None else [exp2((x - max(values)) * (LOG2_E / F(temperature))) for x in values]
    least = values[order[min(k, len(values)) - 1]]
    masses = [mass if value >= least else 0 for mass, value in zip(masses_of(weights), values, strict=True)]
    limit, kept, ahead = math.floor(exact(F(p)) * 2**63) * sum(masses) >> 63, [0] * len(values), 0
    for token in order:
        kept[token] = masses[token] if ahead <= limit else 0
        ahead += masses[token]
    for draw in range(8):
        tries = (pick(masses, row, draw, attempt) for attempt in range(8))
        yield next((token for token in tries if kept[token]), pick(kept, row, draw, 8))


def distinct(values, row):
    weights, masses = list(values), []
    for draw in range(8):
        if sum(masses) < 2**39:
            masses = masses_of(weights)
        token = pick(masses, row, draw, 0)
        weights[token] = masses[token] = 0
        yield token


def log(twos, s):
    return fma(F(twos), LN_2, s * horner(s * s, 0.29872274, 0.39977524, 0.66666776, 2))


def latent(mean, scale, row, place):
    a, b = words(2, row, place // 4, 0)[place & 2 :][:2]
    uniform = F(a >> 1 | 1) * F(2.0**-31)
    twos = (int(uniform.view(np.uint32)) - 0x3F3504F3) >> 23
    rest = uniform * F(2.0**-twos)
    radius = np.sqrt(abs(F(-2) * log(twos, (rest - F(1)) / (rest + F(1)))))
    turn = F((2 * b + 1) % 2**23) * F(2.0**-24)
    turn = F(0.5) - turn if place % 2 else turn
    noise = radius * (turn * horner(turn * turn, 0.07756018, -0.59824204, 2.5500698, -5.16771, math.pi))
    small = exp2(-abs(scale) * LOG2_E)
    twos = F(small > F(0.414))
    softplus = max(scale, F(0)) + log(twos, (small - twos) / (small + (F(2) + twos)))
    return fma(-noise if b >> (31 - place % 2) & 1 else noise, softplus + F(1e-4), mean)


def vectors():
    values = [F(place * 7919 % 251 / 32) for place in range(1000)]
    calls = {
        "multinomial": lambda row: tokens(values, row),
        "distinct": lambda row: distinct(values, row),
        "top_k": lambda row: tokens(values, row, k=10),
        "top_p": lambda row: tokens(values, row, p=0.1),
        "logits": lambda row: tokens(values, row, 0.7, 300, 0.8),
    }
    found = {name: [*call(FIRST_ROW), *call(FIRST_ROW + 1)] for name, call in calls.items()}
    latents = [latent(F(0.5), F(scale), FIRST_ROW, place) for place, scale in enumerate((-9, -1, -0.5, 0, 2, 30))]
    return found | {"vae": np.array(latents).view(np.uint32).tolist()}


def check():
    assert vectors() == json.loads((Path(__file__).parents[1] / "stored/sampling-vectors.json").read_text())
