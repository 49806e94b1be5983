"""The queries on which privsql is compared with its peers. The peers' environments import this too."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    data: str
    figures: dict[str, str]
    """Each aggregate's kind, and its SQL."""
    source: str
    key: str | None = None
    value: str = "1"
    """What is summed, or ranked."""

    def sql(self, margins=False):
        figures = list(self.figures.values())
        columns = [*filter(None, [self.key]), *figures, *(f"margin({f})" for f in figures if margins)]
        return f"SELECT {', '.join(columns)} FROM {self.source}{' GROUP BY 1' if self.key else ''}"

    def flat(self):
        """The same rows as one table of `person`, `k` and `x`: a form that every peer can read."""
        person = "o_custkey" if self.data == "tpch" else "customer_id"
        key = _NUMBERED.get(self.key, self.key or "0")
        return f"SELECT {person} AS person, {key} AS k, CAST({self.value} AS DOUBLE) AS x FROM {self.source}"


def month_number(date):
    return 100 * date.year + date.month


ORDER_MONTH, PURCHASE_MONTH = "date_trunc('month', o_orderdate)", "date_trunc('month', date)"
_NUMBERED = {
    ORDER_MONTH: "100 * EXTRACT(year FROM o_orderdate) + EXTRACT(month FROM o_orderdate)",
    PURCHASE_MONTH: '100 * EXTRACT(year FROM "date") + EXTRACT(month FROM "date")',
}
COUNT = {"count": "count(*)"}
DOLLARS = {"sum": "sum(dollar_value)"}
REVENUE = "l_extendedprice * (1 - l_discount)"
PRICES = COUNT | {"sum": "sum(o_totalprice)", "avg": "avg(o_totalprice)"}
LINES = "lineitem JOIN orders ON l_orderkey = o_orderkey"

TPCH = {
    "a": Case("tpch", COUNT, "orders"),
    "b": Case("tpch", PRICES, "orders", "o_orderpriority", "o_totalprice"),
    "c": Case("tpch", COUNT, "orders", ORDER_MONTH),
    "d": Case("tpch", {"people": "count(DISTINCT o_custkey)"}, "orders", "o_orderstatus"),
    "e": Case("tpch", {"sum": f"sum({REVENUE})"}, LINES, "l_returnflag", REVENUE),
    "f": Case("tpch", {"median": "median(o_totalprice)"}, "orders", value="o_totalprice"),
    "g": Case("tpch", COUNT, "orders", "o_clerk"),
}
CDNOW = {
    "CDNOW purchases": Case("cdnow", COUNT, "cdnow"),
    "CDNOW dollars": Case("cdnow", DOLLARS, "cdnow", value="dollar_value"),
    "CDNOW months": Case("cdnow", DOLLARS, "cdnow", PURCHASE_MONTH, "dollar_value"),
    "CDNOW first 1,000": Case("cdnow", DOLLARS, "cdnow WHERE customer_id <= 1000", value="dollar_value"),
}
WORKLOADS = TPCH | CDNOW
SMALL = "1,000 rows"
CASES = WORKLOADS | {SMALL: Case("small", COUNT, "small")}
