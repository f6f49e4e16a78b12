"""Lays the measurements out as Markdown tables."""

from collections.abc import Iterable, Sequence
from statistics import median

from .measure import Memory, Race
from .workers import ENGINES


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines) if len(lines) > 2 else ""


def megabytes(count: int) -> str:
    return f"{count / 1e6:.1f}"


def case_name(race: Race) -> str:
    return f"{race.model.name}/{race.work.name}"


def fastest(race: Race, engine: str) -> float | None:
    return max((speed.rate for speed in race.speeds if speed.engine == engine), default=None)


def speed_row(race: Race) -> list[str]:
    ours, *peers = (fastest(race, engine) for engine in ENGINES)
    rates = [f"{rate:,.1f}" if rate else "-" for rate in (ours, *peers)]
    ratios = [f"{ours / peer:.2f}x" if ours and peer else "-" for peer in peers]
    share = "-" if race.norm_share is None else f"{race.norm_share:.2%}"
    return [case_name(race), *rates, *ratios, share]


def limit_row(race: Race) -> list[str]:
    bandwidth = median(race.bandwidths)
    limit = bandwidth / race.model.weight_bytes
    rates = (fastest(race, engine) for engine in ENGINES)
    shares = [f"{rate / limit:.0%}" if rate else "-" for rate in rates]
    weights = megabytes(race.model.weight_bytes)
    return [case_name(race), f"{bandwidth / 1e9:.1f}", weights, f"{limit:.1f}", *shares]


def detail_rows(race: Race) -> Iterable[list[str]]:
    for speed in race.speeds:
        yield [
            case_name(race),
            f"{speed.engine} {speed.variant}",
            f"{speed.rate:,.1f}",
            f"{min(speed.rounds):,.1f} to {max(speed.rounds):,.1f}",
            f"{speed.error:.0e}",
        ]


def memory_rows(memories: Sequence[Memory]) -> Iterable[list[str]]:
    for before, memory in zip([None, *memories], memories, strict=False):
        weights = memory.model.weight_bytes
        growth = "-"
        if before and before.model == memory.model:
            added_tokens = memory.work.tokens - before.work.tokens
            growth = f"{(memory.peak - before.peak) / added_tokens / 1e3:.1f}"
        yield [
            memory.model.name,
            str(memory.work.tokens),
            *map(megabytes, (memory.peak, weights, memory.cache, memory.arena)),
            f"{(memory.peak - memory.cache - memory.arena) / weights:.3f}x",
            growth,
        ]


def report(races: Sequence[Race], memories: Sequence[Memory], threads: int) -> str:
    versions = {speed.engine: speed.version for race in races for speed in race.speeds}
    parts = [
        f"Threads: {threads}\n" + "".join(f"- {name} {text}\n" for name, text in versions.items()),
        table(
            ["Tokens/s", *ENGINES, *(f"Over {peer}" for peer in ENGINES[1:]), "Norms' share"],
            map(speed_row, races),
        ),
        table(
            ["Share of the limit", "Read GB/s", "Weights MB", "Limit, tokens/s", *ENGINES],
            (limit_row(race) for race in races if race.bandwidths),
        ),
        table(
            [
                "Memory",
                "Tokens",
                "Peak MB",
                "Weights",
                "KV cache",
                "Arena",
                "Rest over weights",
                "kB per added token",
            ],
            memory_rows(memories),
        ),
        table(
            ["Every run", "Engine", "Tokens/s", "Range", "Error"],
            (row for race in races for row in detail_rows(race)),
        ),
    ]
    return "\n".join(filter(None, parts))
