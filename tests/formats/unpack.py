"""Reads packed bytes as docs/core.md describes them. It shares no code with the packer."""

import numpy as np

PLANES = {2: [2], 3: [2, 1], 4: [4], 5: [4, 1], 6: [4, 2], 8: [8]}
TABLE = np.float32([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])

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
    scales = units[:, : 32 * halves].copy().view("<f2").astype(np.float32).reshape(-1, halves, 16, 1)
    lines = units[:, 32 * halves :].reshape(len(units), -1, 16, 4).astype(np.int32)  # unit, line, row, byte

    codes = np.zeros((len(units), 16, width), np.int32)
    line = header_lines
    for block in range(width // 32):
        done = 0
        for w in PLANES[bits]:
            for g in range(8):
                field = (lines[:, line + g % w] >> w * (g // w)) % 2**w
                codes[:, :, 32 * block + 4 * g :][:, :, :4] += field << done
            line += w
            done += w
    assert line == lines.shape[1]

    header = lines[:, :header_lines].transpose(0, 2, 1, 3).reshape(len(units), 16, 4 * header_lines)
    values = _weights(layout, scales[:, 0], scales[:, -1], header, codes)
    return values.reshape(-1, columns // width, 16, width).transpose(0, 2, 1, 3).reshape(-1, columns)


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
