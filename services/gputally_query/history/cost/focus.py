"""Held hours as a FOCUS 1.2 file: the FinOps Foundation's format for cost and usage."""

import json
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import islice, pairwise

from gputally.periods import HOUR, moment_of, month_starts
from gputally_query.history.cost.held import Priced
from gputally_query.history.cost.prices import PriceList
from gputally_query.history.scope import HistoryQuery

COLUMNS = (
    "BillingAccountId", "BillingAccountName", "BillingCurrency", "BillingPeriodStart", "BillingPeriodEnd",
    "ChargePeriodStart", "ChargePeriodEnd", "ChargeCategory", "ChargeClass", "ChargeDescription", "ChargeFrequency",
    "BilledCost", "EffectiveCost", "ListCost", "ContractedCost", "ListUnitPrice", "PricingQuantity", "PricingUnit",
    "ConsumedQuantity", "ConsumedUnit", "InvoiceIssuerName", "ProviderName", "PublisherName", "ServiceCategory",
    "ServiceName", "SkuId", "SkuPriceId", "SubAccountId", "SubAccountName", "Tags", "x_User", "x_State", "x_Kind",
)  # fmt: skip
_HOUR_PLACES = 9


def focus_rows(
    query: HistoryQuery, prices: PriceList, edges: list[int], held: Iterable[Priced]
) -> Iterator[Sequence[str | None]]:
    """FOCUS allows no cost to be null, so hours with no rate are left out."""
    site, mark = prices.settings.provider, "Simulated: " * query.heading()["simulated"]
    periods = {
        start: (*map(_time, islice(month_starts(start, query.scope.zone), 2)), _time(start), _time(end))
        for start, end in pairwise(edges)
    }
    yield COLUMNS
    for row in sorted(held, key=lambda r: (r.bucket, r.project or "", r.user or "", r.source, r.model, r.state)):
        if not row.price:
            continue
        # A cost must be its price times its quantity, to the last digit.
        hours = round(Decimal(row.unit_us) / HOUR, _HOUR_PLACES)
        cost, rate = _number(hours * row.price.per_hour), _number(row.price.per_hour)
        quantity = _number(hours), "GPU-Hours" if row.kind == "whole" else "Unit-Hours"
        since = "" if row.price.start is None else f" from {_time(row.price.start)}"
        tags = {name: value for name, value in (("project", row.project), ("user", row.user)) if value}
        yield (
            *(site, site, prices.currency, *periods[row.bucket]),
            *("Usage", None, f"{mark}{row.model}, {row.state}", "Usage-Based"),
            *(cost, cost, cost, cost, rate, *quantity, *quantity, site, site, site, "Compute", row.source),
            *(row.model, f"{row.model}, {row.state}, {row.source}{since}", row.project, row.project),
            *(json.dumps(tags) if tags else None, row.user, row.state, row.kind),
        )


def _time(moment: int) -> str:
    return f"{moment_of(moment):%Y-%m-%dT%H:%M:%SZ}"


def _number(amount: Decimal) -> str:
    """With a point and no exponent, so that a reader which guesses types takes the column for decimals."""
    text = f"{amount.normalize():f}"
    return text if "." in text else f"{text}.0"
