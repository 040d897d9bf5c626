import random

import pyarrow as pa
import pytest

from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.ingest.duckdb_session import session
from seqrank.ingest.parsing.cells import amounts
from seqrank.ingest.reading.column_mapping import Column


def prices(site, *columns):
    lines = [
        "item_id\tprice\tcost",
        *(f"i{n}\t{a}\t{b}" for n, (a, b) in enumerate(zip(*columns, strict=True))),
    ]
    events = site.write("events.csv", "user_id,item_id,timestamp\nu,a,1704189600\n")
    site.load(events=events, items=site.write("items.tsv", "\n".join(lines)))
    return [price for _, price in sorted(site.rows("items", "item_id", "price"))]


@pytest.mark.parametrize(
    ("spelled", "beside", "expected"),
    [
        (
            ["$1,299.00", "-US$3", "(4.50)", "5.5 USD", "15%", "1'234.5"],
            "",
            [1299, -3, -4.5, 5.5, 0.15, 1234.5],
        ),
        (["1.234,50 €", "1.234", "1\xa0234,5", "R$ 7,25", "12,-"], "", [1234.5, 1234, 1234.5, 7.25, 12]),
        (
            ["US $3.50", "4.50 $ CAD", "5.5 usd", "THB 120", "CHF 1'299.\u2013"],
            "",
            [3.5, 4.5, 5.5, 120, 1299],
        ),
        (["1,234", "56", "\uff17\uff15"], "", [1234, 56, 75]),
        (["₹1,23,456", "₹1,099"], "", [123456, 1099]),
        (["1.234", "1,250"], "2,5", [1234, 1.25]),
    ],
)
def test_amounts_as_people_write_them(site, spelled, beside, expected):
    assert prices(site, spelled, [beside] * len(spelled)) == expected


def test_an_ambiguous_comma_is_never_guessed(site):
    with pytest.raises(InputError, match=r'"1,234" could mark thousands or decimals. Set data.items.decimal'):
        prices(site, ["1,234", "2,500"], ["", ""])


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_python_and_sql_agree(decimal):
    chance, source = random.Random(0), Source(decimal=decimal)
    pieces = ["1", "25", "300", "0", ",", ".", " ", "'", "$", "€", "USD", "-", "(", ")", "%", ",000", ".000"]
    texts = list({"".join(chance.choices(pieces, k=chance.randint(1, 5))).strip() for _ in range(5000)})
    expected = {text: value for text in texts if (value := amounts.amount(text, source)) is not None}
    with session() as db:
        db.connection.register("texts", pa.table({"x": list(expected)}))
        found = dict(db.rows(f"SELECT x, {amounts.amount_sql('x', Column('x', 'x'), source)} FROM texts"))
    assert found == expected and len(expected) > 250
