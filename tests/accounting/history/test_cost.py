"""Prices, through the HTTP routes, on the past that `record_prod` describes."""

import csv
import io
import json
import random
from decimal import Decimal

import pytest

from gputally.cost import CostAnswer
from gputally.errors import InputError
from gputally.history import Usage
from gputally.periods import HOUR
from gputally.report import Report
from gputally_core.money import exact, rounded, rounded_parts
from gputally_query.history.cost.held import Priced
from gputally_query.history.cost.prices import Price, PriceList
from gputally_query.history.report.utilisation import Held
from gputally_query.reporting.page import as_page
from gputally_query.reporting.text import as_text
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings
from gputally_runtime.settings.loading import as_environment, load_settings
from tests.accounting.history.sites import HOSTILE
from tests.accounting.history.test_routes import DAYS, accounting, answering, asking

RATES = [
    {"model": "nvidia a100", "per_hour": 2.5},
    {"model": "A100", "per_hour": "2.10", "from": "2026-03-08"},
    {"model": "L40S", "state": "backfill", "per_hour": 0.1},
]


@pytest.fixture
async def query(nats, prod):
    async with accounting(nats, prod), asking(nats, prices={"currency": "eur", "rates": RATES}) as query:
        await answering(query, "prod")
        yield query


async def read(query, answer, path, **asked):
    return answer.model_validate(await query.get(path, **{**DAYS, **asked}))


def rate_for(rates, **unit):
    prices = PriceList(Settings(prices={"rates": rates}), load_catalogue(Settings()))
    usual = {"source": "s", "model": "A100", "memory_gb": 80.0, "kind": "whole", "profile": None, "state": "allocated"}
    price = prices.finder([*usual])([0, *(usual | unit).values()])
    return price and price.per_hour


def test_the_most_specific_rate_wins_in_whatever_order_they_are_listed():
    conditions = [
        {},
        {"source": "cloud"},
        {"model": "a100"},
        {"model": "A100-40GB"},
        {"state": "Backfill"},
        {"kind": "partition"},
        {"model": "A100-80GB", "profile": "1G.10gb"},
        {"model": "A100", "state": "backfill", "from": "2999-01"},
    ]
    rates = [{**condition, "per_hour": number} for number, condition in enumerate(conditions)]
    for listed in (rates, rates[::-1]):
        assert rate_for(listed, model="T4") == 0
        assert rate_for(listed, model="T4", source="cloud") == 1
        assert rate_for(listed, source="cloud") == 2
        assert rate_for(listed, memory_gb=40.0) == 3
        assert rate_for(listed, state="backfill") == 4
        assert rate_for(listed, kind="partition", profile="3g.40gb", memory_gb=40.0) == 5
        assert rate_for(listed, kind="partition", profile="1g.10gb", memory_gb=10.0) == 6
        assert rate_for(listed, kind="fractional") is None


def test_rounded_parts_add_up_and_each_is_within_a_cent():
    rng = random.Random(1)
    for _ in range(200):
        amounts = [Decimal(rng.randrange(10**7)) / 10**5 for _ in range(rng.randint(1, 30))]
        *parts, unpriced = rounded_parts([*map(exact, amounts), None], 2)
        assert (sum(parts), unpriced) == (rounded(exact(sum(amounts)), 2), None)
        assert all(abs(part - amount) < Decimal("0.01") for part, amount in zip(parts, amounts, strict=True))


def test_idle_cost_is_of_the_reports_idle_hours_where_a_period_cuts_through_measurements():
    held, measured, idle = 2 * HOUR, 10 * HOUR, 5 * HOUR
    price = Price(Decimal(3), 3 * 10**9, None)
    row = Priced(0, "s", "whole", "A100", "allocated", price, held, "ann", None, measured, idle)
    assert Held.of([0, "whole", "allocated", "ann", None, held, measured, 0, idle, 0]).idle_us == HOUR
    assert (rounded(row.cost, 2), rounded(row.idle_cost, 2)) == (6, 3)


def test_prices_are_read_from_a_file_and_passed_on_to_a_service(tmp_path):
    (config := tmp_path / "gputally.yaml").write_text(
        "prices:\n  rates:\n  - {model: H100, per_hour: 0.1}\n  - {model: 4090, per_hour: 2.00, from: 2027-01-01}"
    )
    settings = load_settings(config, environ={})
    assert settings.prices.rates[0].per_hour == Decimal("0.1")
    assert load_settings(environ=as_environment(settings)).prices == settings.prices
    for rates, complaint in [
        ([{"per_hour": -1}], "prices.rates.0.per_hour"),
        ([{"per_hour": 1, "from": 2027}], "write a date"),
        ([{"per_hour": 1, "model": "A100,H100"}], "a rate of its own"),
        ([{"per_hour": 1, "model": "t4"}, {"per_hour": 2, "model": "T4"}], "rates 1 and 2 apply to the same hours"),
    ]:
        with pytest.raises(InputError, match=complaint):
            load_settings(environ={"GPUTALLY_PRICES_RATES": json.dumps(rates)})


async def test_each_row_of_usage_has_its_cost_and_a_new_price_changes_no_earlier_day(query):
    async def costs(by, **asked):
        usage = await read(query, Usage, "/v1/usage", by=by, **asked)
        assert (usage.currency, usage.total_cost) == ("EUR", sum(row.cost or 0 for row in usage.rows))
        return [(row.cost and float(row.cost), row.unpriced_hours) for row in usage.rows]

    assert await costs("day", model="A100", kind="whole") == [(960, 0), (806.4, 0), (806.4, 0)]
    assert await costs("kind") == [(2572.8 + 1.2, 276), (None, 504)]
    assert await costs("user", kind="whole") == [(120, 0), (738, 0), (1.2, 0)]
    # Midnight in Tokyo is 15:00 at the site, where the price changes nine hours later.
    tokyo = {"timezone": "Asia/Tokyo", "start": "2026-03-08", "end": "2026-03-09"}
    assert await costs("day", node="a", **tokyo) == [(8 * (9 * 2.5 + 15 * 2.1), 0)]
    assert len(await costs("node,state,user", end="2026-03-07T13:00:01.000007")) == 4

    table = await query.http.get("/v1/usage", params={**DAYS, "by": "kind", "format": "csv"})
    assert table.text.split() == [
        "kind,gpu_hours,cost,unpriced_hours", "whole,1440.0,2574.0,276.0", "partition,504.0,,504.0"
    ]  # fmt: skip


async def test_cost_is_given_by_holder_and_model_beside_what_nobody_held(query):
    def shown(lines):
        return [(line.name or line.others, line.cost and str(line.cost)) for line in lines]

    costs = await read(query, CostAnswer, "/v1/cost", top=2)
    assert (costs.held.cost, costs.held.unpriced_hours) == (Decimal("859.2"), {"partition": 132})
    assert costs.held.idle_cost == 6 * (24 * Decimal("2.5") + 12 * Decimal("2.1"))
    assert shown(costs.by_user) == [("ann", "738.0"), (HOSTILE, "120.0"), (1, "1.2")]
    assert shown(costs.by_project) == [("vision", "738.0"), (0, "121.2")]
    assert shown(costs.by_model) == [("A100 80 GB", "858.0"), ("L40S 48 GB", "1.2"), ("A100 10 GB (partition)", None)]
    assert shown(costs.not_held) == [
        ("idle", "1116.0"), ("stranded", "302.4"), ("unavailable", "120.0"), ("unknown", "201.6")
    ]  # fmt: skip

    odd = await read(query, CostAnswer, "/v1/cost", start="2026-03-07T12:00:01", end="2026-03-07T12:01:08")
    for lines in (odd.by_user, odd.by_project, odd.by_model, odd.charges):
        assert sum(line.cost or 0 for line in lines) == odd.held.cost == Decimal("0.66")

    text = " ".join(as_text(await read(query, Report, "/v1/report"), None).split())
    assert "The GPUs that jobs held cost 859.20 EUR. Of that, 511.20 was for GPUs held but idle." in text
    assert "No rate applies to 132 hours of GPU partitions" in text
    assert "A100 10 GB (partition) - 132 132 partition - unpriced" in text


async def test_a_statement_tells_a_project_its_charges_and_nothing_of_others(query):
    report = await read(query, Report, "/v1/report", project="vision")
    text = " ".join(as_text(report, None).split())
    assert text.startswith("GPU statement for project vision, 2026-03-07 until 2026-03-10 (UTC)")
    assert "allocated - 144.00 2.50 360.00 A100 80 GB prod allocated 2026-03-08 180.00 2.10 378.00 Total 738.00" in text
    assert "ann 324" in text
    for outlet in (text, as_page(report, None), report.model_dump_json()):
        assert not [other for other in ("bob", "HYPERLINK", "L40S", "cordoned") if other in outlet]
    nobody = as_text(await read(query, Report, "/v1/report", user="anne"), None)
    assert "No job of user anne held a GPU" in nobody


async def test_a_focus_file_has_the_mandatory_columns_and_the_same_total(query):
    asked = {**DAYS, "timezone": "America/Chicago", "start": "2026-03-06", "format": "focus"}
    rows = list(csv.DictReader(io.StringIO((await query.http.get("/v1/cost", params=asked)).text)))
    never_null = """BilledCost BillingAccountId BillingCurrency BillingPeriodEnd BillingPeriodStart ChargeCategory
        ChargePeriodEnd ChargePeriodStart ContractedCost EffectiveCost InvoiceIssuerName ListCost PricingQuantity
        PricingUnit ProviderName PublisherName ServiceCategory ServiceName BillingAccountName ChargeDescription"""
    for row in rows:
        assert all(row[name] for name in never_null.split())
        assert row["ChargeClass"] == ""
        assert Decimal(row["ListCost"]) == Decimal(row["ListUnitPrice"]) * Decimal(row["PricingQuantity"])
        assert (row["BillingPeriodStart"], row["BillingPeriodEnd"]) == ("2026-03-01T06:00:00Z", "2026-04-01T05:00:00Z")
    assert sum(Decimal(row["BilledCost"]) for row in rows) == Decimal("859.2")
    assert (rows[0]["ChargePeriodEnd"], rows[0]["SubAccountId"], json.loads(rows[0]["Tags"])) == (
        "2026-03-07T06:00:00Z", "vision", {"project": "vision", "user": "ann"}
    )  # fmt: skip


async def test_without_prices_a_statement_has_hours_and_focus_is_refused(nats, prod):
    async with accounting(nats, prod), asking(nats, hide_names=True) as query:
        await answering(query, "prod")
        text = as_text(await read(query, Report, "/v1/report", project="vision"), None)
        assert "held 324 hours of whole GPUs" in text
        assert not [word for word in ("cost", "unpriced", "ann") if word in text.lower()]
        assert (await read(query, Report, "/v1/report")).sections.cost is None
        for path, reason in (("cost?format=focus", "prices.rates"), ("cost?user=ann", "hide_names")):
            refusal = await query.http.get(f"/v1/{path}")
            assert (refusal.status_code, reason in refusal.text) == (400, True)
