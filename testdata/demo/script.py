"""Read sales.csv and write each region's revenue to summary.txt."""

import csv
from collections import defaultdict
from decimal import Decimal
from pathlib import Path


def revenue_by_region(sales: Path) -> dict[str, Decimal]:
    revenue: dict[str, Decimal] = defaultdict(Decimal)
    with sales.open(newline="") as rows:
        for row in csv.DictReader(rows):
            revenue[row["region"]] += int(row["units"]) * Decimal(row["unit_price"])
    return revenue


def main() -> None:
    revenue = revenue_by_region(Path("sales.csv"))
    summary = "".join(f"{region:<6}{total:>8}\n" for region, total in sorted(revenue.items()))
    Path("summary.txt").write_text(summary)
    print(summary, end="")


if __name__ == "__main__":
    main()
