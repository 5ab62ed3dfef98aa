"""Renders a benchmark's report as text."""

from edge.bench.encoder import EncoderReport
from edge.bench.suite import Report, Result
from edge.bench.text import TextResult
from edge.util.table import table


def render(report: Report) -> str:
    settings = report.settings
    kernels = settings["isa"] or settings["engine"]
    parts = [
        f"{report.model}: {settings['quant']}, {kernels}, {settings['kv']} cache, "
        f"threads: {settings['prefill']['threads']} prefill, {settings['decode']['threads']} decode\n"
        f"Median (lowest to highest) of {report.repeats} repeats",
        table(
            ["work", "tokens/s", "first token, s", "weights, GB/s", "with cache", "memory bandwidth"],
            [_row(result) for result in report.results],
        ),
    ]
    comparisons = [
        [
            str(result.work),
            peer.binary,
            f"{peer.tokens_per_second:.1f}" + (", derived" if peer.derived else ""),
            f"{peer.ratio:.2f}",
            peer.flags,
        ]
        for result in report.results
        for peer in result.peers
    ]
    if comparisons:
        parts.append(table(["work", "peer", "tokens/s", "Edge / peer", "flags"], comparisons))
    parts.append(f"Peak memory: {report.peak_memory_bytes / 1e6:.0f} MB")
    if report.logits_hash:
        parts[-1] += f"\nLogits hash: {report.logits_hash}"
    return "\n\n".join(parts)


def render_encoder(report: EncoderReport) -> str:
    settings = report.settings
    rows = [
        [f"texts of {each.tokens} tokens", f"{each.texts_per_second:.1f}", f"{each.tokens_per_second:.0f}"]
        for each in report.results
    ]
    return (
        f"{report.model}: {settings['quant']}, {settings['isa']}, {settings['kv']} cache, "
        f"threads: {settings['prefill']['threads']}\n"
        f"Median (lowest to highest) of {report.repeats} repeats\n\n"
        + table(["work", "texts/s", "tokens/s"], rows)
        + f"\n\nPeak memory: {report.peak_memory_bytes / 1e6:.0f} MB\nVectors hash: {report.vectors_hash}"
    )


def render_text(result: TextResult) -> str:
    speeds = (result.plain_tokens_per_second, result.tokens_per_second)
    sizes = (result.plain_bytes_per_token / 1e6, result.bytes_per_token / 1e6)
    rows = [
        [label, f"{plain:.1f}", f"{fast:.1f}", f"{fast / plain:.2f}"]
        for label, (plain, fast) in (("tokens/s", speeds), ("MB read for each token", sizes))
    ]
    return (
        f"{result.tokens} tokens in {result.replies} replies, each the same with speculation and without\n\n"
        + table(["", "plain", "with speculation", "ratio"], rows)
        + f"\n\nDraft tokens accepted: {result.accepted_tokens} of {result.drafted_tokens}"
        + f"\nLongest pause in a reply: {result.longest_pause:.1f} plain steps"
    )


def _row(result: Result) -> list[str]:
    first_token = f"{result.first_token_seconds.median:.3f}" if result.first_token_seconds else ""
    row = [str(result.work), f"{result.tokens_per_second:.1f}", first_token]
    if not (traffic := result.traffic):
        return [*row, "", "", ""]
    return [
        *row,
        f"{traffic.weights_gb_s.median:.1f} ({traffic.weights_share.median:.0%})",
        f"{traffic.with_cache_gb_s.median:.1f} ({traffic.with_cache_share.median:.0%})",
        f"{traffic.bandwidth_gb_s.median:.1f}",
    ]
