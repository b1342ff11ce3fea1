"""Numba loops for the CPU: each does in one pass what `reference` or `losses` does in many.

They share a file because they share `_exp`, and Numba's cache does not track callees across files.
"""

import numpy as np

from seqrec_lib.runtime.jit import kernel

f32 = np.float32
ZERO, ONE, TWO = f32(0), f32(1), f32(2)
MASKED = f32(-1e30)  # marks a negative that does not count
SOFTMAX, POINTWISE, BPR, TOP1, BPR_MAX, TOP1_MAX = range(6)


@kernel
def _exp(x: f32) -> f32:
    """e^x to float32 precision, in steps that vectorise. The clamp keeps slow subnormal numbers out."""
    x = min(max(x, f32(-60)), f32(60))
    exponent = np.rint(x * f32(1.442695041))
    r = x - exponent * f32(0.6931471806)
    tail = f32(0.16666415) + r * (f32(0.04191753) + r * f32(0.00838111))
    return (ONE + r * (ONE + r * (f32(0.49998995) + r * tail))) * np.int32(
        (np.int32(exponent) + 127) << 23
    ).view(f32)


@kernel
def _sigmoid(x: f32) -> f32:
    return ONE / (ONE + _exp(-x))


@kernel
def _softplus(x: f32) -> tuple[f32, f32]:
    """log(1 + e^x) and its slope σ(x). The logarithm is the series of 2·atanh(e / (2 + e))."""
    e = _exp(-abs(x))
    reciprocal = ONE / ((ONE + e) * (TWO + e))  # one division serves both quotients
    s = e * (ONE + e) * reciprocal
    s2 = s * s
    series = ONE + s2 * (f32(1 / 3) + s2 * (f32(1 / 5) + s2 * (f32(1 / 7) + s2 * f32(1 / 8))))
    return max(x, ZERO) + TWO * s * series, (ONE if x > 0 else e) * (TWO + e) * reciprocal


@kernel
def gru_forward(
    t: int,
    gates: np.ndarray,
    carry: np.ndarray,
    before: np.ndarray,
    products: np.ndarray,
    new: np.ndarray,
    after: np.ndarray,
) -> None:
    """Step t.

    `products[t]` comes in as before[t] @ U, and leaves with the two gates in its first two thirds.
    """
    hidden = after.shape[2]
    for lane in range(after.shape[1]):
        x, h = gates[t, lane], products[t, lane]
        for j in range(2 * hidden):
            h[j] = _sigmoid(x[j] + h[j])
        x_new, h_new, update, n = x[2 * hidden :], h[2 * hidden :], h[hidden:], new[t, lane]
        for j in range(hidden):
            n[j] = TWO * _sigmoid(TWO * (x_new[j] + h[j] * h_new[j])) - ONE
        old, out = before[t, lane], after[t, lane]
        for j in range(hidden):
            out[j] = n[j] + update[j] * (old[j] - n[j])
        if t + 1 < len(after):
            following, carried = before[t + 1, lane], carry[t + 1, lane]
            for j in range(hidden):
                following[j] = out[j] * carried


@kernel
def gru_backward(
    t: int,
    d_after: np.ndarray,
    carry: np.ndarray,
    before: np.ndarray,
    products: np.ndarray,
    new: np.ndarray,
    d_before: np.ndarray,
    d_gates: np.ndarray,
) -> None:
    """Step t, backwards.

    `products[t]` becomes its own gradient; `d_before` passes from step t + 1 to step t.
    """
    hidden = new.shape[2]
    for lane in range(new.shape[1]):
        h, dx, d = products[t, lane], d_gates[t, lane], d_before[lane]
        update, h_new, dx_update, dx_new = h[hidden:], h[2 * hidden :], dx[hidden:], dx[2 * hidden :]
        n, old, d_out = new[t, lane], before[t, lane], d_after[t, lane]
        carried = carry[t + 1, lane] if t + 1 < len(new) else ZERO
        for j in range(hidden):
            d[j] = d_out[j] + carried * d[j]
        for j in range(hidden):
            dx_new[j] = d[j] * (ONE - update[j]) * (ONE - n[j] * n[j])
        for j in range(hidden):
            dx_update[j] = d[j] * (old[j] - n[j]) * update[j] * (ONE - update[j])
        for j in range(hidden):
            d[j] *= update[j]
        for j in range(hidden):
            dx[j] = dx_new[j] * h_new[j] * h[j] * (ONE - h[j])
        for j in range(hidden):
            h_new[j] = dx_new[j] * h[j]
        for j in range(2 * hidden):
            h[j] = dx[j]


@kernel
def mask_seen_negatives(
    negative: np.ndarray, candidate: np.ndarray, last_read: np.ndarray, first: np.ndarray, last: np.ndarray
) -> None:
    """Mark the candidates that each target's history holds, as `SeenItems` defines them."""
    lanes = last_read.shape[1]
    by_lane = np.empty((lanes, len(candidate)), np.int32)
    for j in range(len(candidate)):
        for lane in range(lanes):
            by_lane[lane, j] = last_read[candidate[j], lane]
    for n in range(len(negative)):
        g, at, low, high = negative[n], by_lane[n % lanes], np.int32(first[n]), np.int32(last[n])
        for j in range(len(g)):
            g[j] = MASKED if (low <= at[j]) & (at[j] <= high) else g[j]


@kernel
def differentiate_loss(
    kind: int,
    penalty: float,
    positive: np.ndarray,
    negative: np.ndarray,
    shift: np.ndarray,
    rows: np.ndarray,
    copies: np.ndarray,
    weight: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Return the loss, and its gradient for the bias of each of `rows`: the targets, then the candidates.

    Target n scores `negative[n, j] + shift[j]` for candidate j, which counts `copies[j]` times. `negative`
    becomes its own gradient.
    """
    total, d_bias, candidate = 0.0, np.zeros(len(rows), f32), rows[len(positive) :].astype(np.int32)
    r, c, scratch, d_shift = (
        np.empty_like(shift),
        np.empty_like(shift),
        np.empty_like(shift),
        d_bias[len(positive) :],
    )
    for n in range(len(positive)):
        g, target, p = negative[n], np.int32(rows[n]), positive[n]
        for j in range(len(r)):
            score = g[j] + shift[j]
            r[j] = score if candidate[j] != target else MASKED
        for j in range(len(r)):
            c[j] = copies[j] * f32(r[j] > MASKED)
        # Each loss writes its gradient to `g`, up to the factor `scale`.
        if kind == SOFTMAX:
            loss, slope, scale = _differentiate_softmax(p, r, c, g)
        elif kind in (POINTWISE, BPR):
            loss, slope, scale = _differentiate_logistic(p, r, c, g, kind == BPR)
        elif kind == TOP1:
            loss, slope, scale = _differentiate_top1(p, r, c, g)
        elif kind == BPR_MAX:
            loss, slope, scale = _differentiate_bpr_max(p, r, c, g, scratch, f32(penalty))
        else:
            loss, slope, scale = _differentiate_top1_max(p, r, c, g, scratch)
        total += weight[n] * loss
        d_bias[n], scale = weight[n] * slope, f32(weight[n] * scale)
        for j in range(len(r)):
            g[j] *= scale
            d_shift[j] += g[j]
    return total, d_bias


@kernel
def _find_max(r: np.ndarray) -> f32:
    """Floats order like their bits once negative ones are flipped, and an integer maximum vectorises."""
    bits, top = r.view(np.int32), np.int32(-(2**31))
    for j in range(len(r)):
        top = max(top, np.int32(bits[j] ^ ((bits[j] >> 31) & 0x7FFFFFFF)))
    return np.int32(top ^ ((top >> 31) & 0x7FFFFFFF)).view(f32)


@kernel
def _write_exponentials(r: np.ndarray, c: np.ndarray, top: f32, e: np.ndarray) -> f32:
    """Write c·e^(r - top), and return the sum."""
    total = ZERO
    for j in range(len(r)):
        e[j] = _exp(r[j] - top) * c[j]
        total += e[j]
    return total


@kernel
def _differentiate_softmax(p: f32, r: np.ndarray, c: np.ndarray, g: np.ndarray) -> tuple[f32, f32, f32]:
    top = max(p, _find_max(r))
    negative_sum = _write_exponentials(r, c, top, g)
    total = negative_sum + _exp(p - top)
    return np.log(total) + top - p, -negative_sum / total, ONE / total


@kernel
def _differentiate_logistic(
    p: f32, r: np.ndarray, c: np.ndarray, g: np.ndarray, pairwise: bool
) -> tuple[f32, f32, f32]:
    """BPR, or else the pointwise loss."""
    loss, slopes, count, level = ZERO, ZERO, ZERO, p if pairwise else ZERO
    for j in range(len(r)):
        multiplicity = c[j]
        term, slope = _softplus(r[j] - level)
        g[j] = multiplicity * slope
        loss, slopes, count = loss + multiplicity * term, slopes + g[j], count + multiplicity
    if pairwise:
        scale = ONE / max(count, ONE)
        return loss * scale, -slopes * scale, scale
    term, slope = _softplus(-p)
    return loss + term, -slope, ONE


@kernel
def _compute_top1_term(p: f32, r: f32) -> tuple[f32, f32, f32]:
    """σ(r − p) + σ(r²), its slope in r, and minus its slope in p."""
    clipped = min(max(r, f32(-4.5)), f32(4.5))  # beyond, σ(r²) is 1 in float32
    a, b = ONE + _exp(p - r), ONE + _exp(-clipped * clipped)
    reciprocal = ONE / (a * b)
    above, large = b * reciprocal, a * reciprocal
    slope = above * (ONE - above)
    return above + large, slope + TWO * clipped * large * (ONE - large), slope


@kernel
def _differentiate_top1(p: f32, r: np.ndarray, c: np.ndarray, g: np.ndarray) -> tuple[f32, f32, f32]:
    loss, slopes, count = ZERO, ZERO, ZERO
    for j in range(len(r)):
        multiplicity = c[j]
        term, slope_r, slope_p = _compute_top1_term(p, r[j])
        g[j] = multiplicity * slope_r
        loss, slopes, count = (
            loss + multiplicity * term,
            slopes + multiplicity * slope_p,
            count + multiplicity,
        )
    scale = ONE / max(count, ONE)
    return loss * scale, -slopes * scale, scale


@kernel
def _differentiate_top1_max(
    p: f32, r: np.ndarray, c: np.ndarray, g: np.ndarray, e: np.ndarray
) -> tuple[f32, f32, f32]:
    scale, loss, slopes = ONE / max(_write_exponentials(r, c, _find_max(r), e), f32(0.5)), ZERO, ZERO
    for j in range(len(r)):
        term, slope_r, slope_p = _compute_top1_term(p, r[j])
        g[j] = term + slope_r
        loss, slopes = loss + e[j] * term, slopes + e[j] * slope_p
    loss *= scale
    for j in range(len(r)):
        g[j] = e[j] * (g[j] - loss)
    return loss, -slopes * scale, scale


@kernel
def _differentiate_bpr_max(
    p: f32, r: np.ndarray, c: np.ndarray, g: np.ndarray, e: np.ndarray, penalty: f32
) -> tuple[f32, f32, f32]:
    top = _find_max(r)
    total = _write_exponentials(r, c, top, e)
    if total == 0:
        return ZERO, ZERO, ZERO
    # σ(p − r) = e^-deficit / (a + b·e/c), which holds its precision when the target is far behind.
    deficit = max(top - p, ZERO)
    a, b = _exp(-deficit), _exp(top - p - deficit)
    weighted_sum, squares = ZERO, ZERO
    for j in range(len(r)):
        g[j] = max(c[j], ONE) / (a * max(c[j], ONE) + b * e[j])
        weighted_sum, squares = weighted_sum + e[j] * g[j], squares + e[j] * min(r[j] * r[j], f32(1e30))
    squares, share, slope = squares / total, total / weighted_sum, ZERO
    for j in range(len(r)):
        win_term, loss_term, score = (
            e[j] * g[j] * share,
            b * e[j] * g[j] / max(c[j], ONE),
            max(r[j], f32(-1e15)),
        )
        g[j] = e[j] * (ONE + penalty * (score * (TWO + score) - squares)) - win_term * (ONE - loss_term)
        slope += win_term * loss_term
    return np.log(share) + deficit + penalty * squares, -slope / total, ONE / total
