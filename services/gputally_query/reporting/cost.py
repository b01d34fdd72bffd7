"""A report's tables and sentences about money."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from zoneinfo import ZoneInfo

from gputally.base import Kind, State
from gputally.cost import Charge, CostLine, Costs
from gputally_core.wording import counted, listed
from gputally_query.reporting.tables import NOT_NAMED, NOTHING, NOUNS, Row, Section, hours

UNPRICED = "unpriced"
_NOT_HELD: dict[str | None, tuple[str, State]] = {
    "idle": ("Free or reserved", "free"),
    "stranded": ("Stranded", "stranded"),
    "unavailable": ("Unavailable", "unavailable"),
    "unknown": ("No data", "unknown"),
}
_IDLE, _UNPRICED_HOURS = "Cost while idle", "Unpriced hours"


def money(amount: Decimal | None, costs: Costs) -> str:
    return UNPRICED if amount is None else f"{amount:,.{costs.decimals}f}"


def hours_of_each_kind(spent: Mapping[Kind, float]) -> str:
    return listed(f"{hours(amount)} hours of {NOUNS[kind]}" for kind, amount in spent.items())


def cost_sentences(costs: Costs) -> Iterator[str]:
    held = costs.held
    if held.cost is not None:
        idle = f" Of that, {money(held.idle_cost, costs)} was for GPUs held but idle." if held.idle_cost else ""
        yield f"The GPUs that jobs held cost {money(held.cost, costs)} {costs.currency}.{idle}"
    if costs.currency and held.unpriced_hours:
        yield f"No rate applies to {hours_of_each_kind(held.unpriced_hours)} that jobs held. The cost leaves them out."


def site_costs(costs: Costs) -> Iterator[Section]:
    lines: list[tuple[CostLine, str, State]] = [(costs.held, "Held by jobs", "allocated")]
    lines += [(line, *_NOT_HELD[line.name]) for line in costs.not_held]
    total = _sum([line for line, _, _ in lines])
    yield _table("Cost", "GPUs", [*lines, (total, "Total", None)], costs)
    if costs.held.hours:
        yield by_holder("project", costs.by_project, costs)
        yield by_holder("user", costs.by_user, costs)
        yield by_holder("model", costs.by_model, costs)


def by_holder(noun: str, lines: list[CostLine], costs: Costs) -> Section:
    named = [(line, counted(line.others, f"other {noun}") if line.others else line.name or NOT_NAMED) for line in lines]
    rows: list[tuple[CostLine, str, State | None]] = [(line, name, "allocated") for line, name in named]
    rows.append((costs.held, "Total", None))
    return _table(f"{'Cost' if costs.currency else 'Hours'} by {noun}", noun.capitalize(), rows, costs)


def charges(costs: Costs, zone: ZoneInfo) -> Section:
    def rate(charge: Charge) -> str:
        if charge.per_hour is None:
            return NOTHING
        places = max(costs.decimals, len(f"{charge.per_hour.normalize():f}".partition(".")[2]))
        return f"{charge.per_hour:,.{places}f}"

    rows = [
        Row(
            [
                *(charge.model, charge.source, charge.state),
                f"{charge.rate_from.astimezone(zone):%Y-%m-%d}" if charge.rate_from else NOTHING,
                *(f"{charge.gpu_hours:,.2f}" if charge.gpu_hours >= 1 else hours(charge.gpu_hours), rate(charge)),
                money(charge.cost, costs),
            ]
        )
        for charge in costs.charges
    ]
    cost = f"Cost, {costs.currency}"
    headings = ("Model", "Source", "Held as", "Rate since", "GPU-hours", "Per hour", cost)
    section = Section("Charges" if costs.currency else "Hours by model", "", headings, rows, (4, 5, 6))
    if not any(charge.rate_from for charge in costs.charges):
        section = section.without("Rate since")
    if not costs.currency:
        return section.without("Per hour").without(cost)
    section.rows.append(Row(["Total", *[""] * (len(section.headings) - 2), money(costs.held.cost, costs)], total=True))
    section.foot = "A job pays for the time that it holds a GPU, busy or not. Backfill jobs can be evicted at any time."
    return section


def _table(title: str, noun: str, lines: Sequence[tuple[CostLine, str, State | None]], costs: Costs) -> Section:
    """A line without a state is the total. Each kind of unit has a column of hours, and bars need the room."""
    total, cost = lines[-1][0], f"Cost, {costs.currency}"
    largest = max(line.cost or 0 for line, _, state in lines if state)
    rows = [
        Row(
            [
                name,
                *(hours(line.hours[kind]) if kind in line.hours else NOTHING for kind in total.hours),
                " + ".join(_short(kind, amount) for kind, amount in line.unpriced_hours.items()) or NOTHING,
                NOTHING if line.idle_cost is None else money(line.idle_cost, costs),
                money(line.cost, costs) if line.hours else NOTHING,
            ],
            ({state: float((line.cost or 0) / largest)} if state else {})
            if largest and len(total.hours) == 1
            else None,
            total=not state,
        )
        for line, name, state in lines
    ]
    kinds = ["GPU-hours" if kind == "whole" else f"{kind.capitalize()} hours" for kind in total.hours]
    section = Section(title, "", (noun, *kinds, _UNPRICED_HOURS, _IDLE, cost), rows, range(1, len(kinds) + 4))
    if not (costs.currency and total.unpriced_hours):
        section = section.without(_UNPRICED_HOURS)
    if total.idle_cost is None:
        section = section.without(_IDLE)
    else:
        section.foot = "Cost while idle is the part for GPUs that were held but idle, where use was measured."
    return section if costs.currency else section.without(cost)


def _short(kind: Kind, amount: float) -> str:
    return hours(amount) if kind == "whole" else f"{hours(amount)} {kind}"


def _sum(lines: list[CostLine]) -> CostLine:
    def added(parts: list[dict[Kind, float]]) -> dict[Kind, float]:
        return {kind: spent for kind in NOUNS if (spent := sum(part.get(kind, 0) for part in parts))}

    priced = [line.cost for line in lines if line.cost is not None]
    return CostLine(
        name=None,
        cost=sum(priced, Decimal()) if priced else None,
        hours=added([line.hours for line in lines]),
        unpriced_hours=added([line.unpriced_hours for line in lines]),
    )
