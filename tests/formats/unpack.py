"""Reads packed bytes as docs/core.md describes them. It shares no code with the packer."""

import gguf
import numpy as np

PLANES = {2: [2], 3: [2, 1], 4: [4], 5: [4, 1], 6: [4, 2], 8: [8]}
TABLE = np.float32([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
FP4 = np.float32([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])

# Columns in a unit, bits in a code, half lines and lines in the header, bytes a row and unit.
LAYOUTS = {
    "Q4_0": (32, 4, 1, 0, 18),
    "Q5_0": (32, 5, 1, 0, 22),
    "Q8_0": (32, 8, 1, 0, 34),
    "IQ4_NL": (32, 4, 1, 0, 18),
    "Q4_1": (32, 4, 2, 0, 20),
    "Q5_1": (32, 5, 2, 0, 24),
    "IQ4_XS": (256, 4, 1, 2, 138),
    "Q3_K": (256, 3, 1, 4, 114),
    "Q6_K": (256, 6, 1, 4, 210),
    "Q2_K": (256, 2, 2, 4, 84),
    "Q4_K": (256, 4, 2, 3, 144),
    "Q5_K": (256, 5, 2, 3, 176),
    "MXFP4": (32, 4, 0.5, 0, 17),
    "IQ2_XXS": (256, 8, 1, 1, 70),
    "IQ2_XS": (256, 9, 1, 3, 78),
    "IQ2_S": (256, 10, 1, 4, 82),
    "IQ3_XXS": (256, 8, 1, 1, 102),
    "IQ3_S": (256, 9, 1, 3, 110),
}
# Lines of indices in a block, sub-scales in a unit, and what divides the weights.
CODEBOOKS = {
    "IQ2_XXS": (1, 8, 8),
    "IQ2_XS": (1, 16, 8),
    "IQ2_S": (1, 16, 8),
    "IQ3_XXS": (2, 8, 4),
    "IQ3_S": (2, 8, 1),
}


def unpack(data, layout, columns):
    """float32 [rows with their padding, columns]."""
    if layout not in LAYOUTS:
        if layout == "BF16":
            values = (data.view("<u2").astype("<u4") * 65536).view("<f4")
        else:
            values = data.view({"F32": "<f4", "F16": "<f2"}[layout]).astype(np.float32)
        return values.reshape(-1, columns, 16).transpose(0, 2, 1).reshape(-1, columns)

    width, bits, halves, header_lines, size = LAYOUTS[layout]
    units = data.reshape(-1, 16 * size)
    first, rest = np.hsplit(units, [int(32 * halves)])
    scales = (first.astype("<u4") << 23).view("<f4") if layout == "MXFP4" else first.copy().view("<f2")
    scales = scales.astype(np.float32).reshape(len(units), -1, 16, 1)
    lines = rest.reshape(len(units), -1, 16, 4).astype(np.int32)  # unit, line, row, byte

    if layout in CODEBOOKS:
        values = _codebook_weights(layout, scales[:, 0], lines[:, :header_lines], lines[:, header_lines:])
    else:
        codes = _codes(lines[:, header_lines:], PLANES[bits], width // 32)
        values = _weights(layout, scales[:, 0], scales[:, -1], _by_row(lines[:, :header_lines]), codes)
    return values.reshape(-1, columns // width, 16, width).transpose(0, 2, 1, 3).reshape(-1, columns)


def _by_row(lines):
    """[unit, row, the row's bytes in all the lines]."""
    return lines.transpose(0, 2, 1, 3).reshape(len(lines), 16, 4 * lines.shape[1])


def _codes(lines, planes, blocks):
    codes = np.zeros((len(lines), 16, 32 * blocks), np.int32)
    line = 0
    for block in range(blocks):
        done = 0
        for w in planes:
            for g in range(8):
                field = (lines[:, line + g % w] >> w * (g // w)) % 2**w
                codes[:, :, 32 * block + 4 * g :][:, :, :4] += field << done
            line += w
            done += w
    assert line == lines.shape[1]
    return codes


def _codebook_weights(layout, d, header, lines):
    index_lines, count, divisor = CODEBOOKS[layout]
    blocks = _by_row(lines).reshape(len(lines), 16, 8, -1)
    indices = blocks[..., : 4 * index_lines].reshape(len(lines), 16, -1)
    if high_bits := LAYOUTS[layout][1] - 8:
        indices = indices + 256 * _codes(header[:, count // 8 :], [high_bits], index_lines)
    kind = getattr(gguf.quants, layout)
    kind.init_grid()
    magnitudes = kind.grid[0, 0][indices].reshape(len(lines), 16, 256)
    signs = np.concatenate([blocks[..., -4:] >> (g // 2 + 4 * (g % 2)) & 1 for g in range(8)], axis=-1)
    s = np.stack([_by_row(header)[..., j // 2] >> 4 * (j % 2) & 15 for j in range(count)], axis=-1)
    scales = d * np.repeat(2 * s + 1, 256 // count, axis=-1).astype(np.float32) / divisor
    return scales * np.where(signs.reshape(magnitudes.shape), -magnitudes, magnitudes)


def _signed(byte):
    return byte - 256 * (byte >= 128)


def _weights(layout, d, m, header, codes):
    def each_column(numbers):
        return np.repeat(numbers, codes.shape[-1] // numbers.shape[-1], axis=-1).astype(np.float32)

    code = codes.astype(np.float32)
    match layout:
        case "Q4_0" | "Q5_0":
            return d * (code - (8 if layout == "Q4_0" else 16))
        case "Q8_0":
            return d * each_column(_signed(codes))
        case "IQ4_NL":
            return d * TABLE[codes]
        case "MXFP4":
            return d * FP4[codes]
        case "Q4_1" | "Q5_1":
            return d * code + m
        case "IQ4_XS":
            return d * each_column(_signed(header)) * TABLE[codes]
        case "Q3_K" | "Q6_K":
            return d * each_column(_signed(header)) * (code - (4 if layout == "Q3_K" else 32))
        case "Q2_K":
            s, n = header % 16, header // 16
        case "Q4_K" | "Q5_K":
            last_n = sum(header[..., 4 * i : 4 * i + 4] // 64 * 4**i for i in range(3))
            s, n = header[..., :8] % 64, np.concatenate([header[..., 8:] % 64, last_n], axis=-1)
    return d * each_column(s) * code - m * each_column(n)
