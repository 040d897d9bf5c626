"""The catalogue is data too: it says what is on sale, and is checked like the events."""

import re

import pandas as pd
import pytest

from seqrank.core.errors import InputError
from tests.safety.service import Service, load
from tests.workspaces import clubs_log, log_config, run_in_process

ITEMS = pd.DataFrame(
    {"item_id": range(40), "price": [1.5 + n for n in range(40)], "category": list("abcd") * 10}
)
USERS = pd.DataFrame({"user_id": range(400), "city": list("abcd") * 100})


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    config = log_config(
        tmp_path_factory.mktemp("catalogue"), "train={models: [din], epochs: 4}", items=ITEMS, **clubs_log()
    )
    assert run_in_process(config).outcome == "promoted"
    return config


@pytest.fixture
def deliver(shop, copy_of, tmp_path):
    """Loads a file of items, and returns those that are then left out of both kinds of answer."""
    config = copy_of(shop)
    service = Service(config.workdir)

    def deliver(items, **settings):
        items.to_csv(tmp_path / "items.csv", index=False)
        source = config.data.items.model_copy(update={"path": str(tmp_path / "items.csv"), **settings})
        load(config.model_copy(update={"data": config.data.model_copy(update={"items": source})}))
        service.refresh()
        ranked = service.post("/rank", {"user_id": "1", "item_ids": list(range(40))}).scores
        assert set(ranked) == set(service.recommended("stranger", 100))
        return sorted(set(range(40)) - set(map(int, ranked)))

    deliver.service = service
    return deliver


def test_a_file_takes_items_off_sale_and_back_but_does_not_undo_a_caller(deliver):
    assert deliver(ITEMS.assign(available=ITEMS.item_id != 3)) == [3]
    deliver.service.record("items", {"item_id": "5", "available": False})
    assert deliver(ITEMS.assign(available="in stock")) == [5]
    assert deliver(ITEMS.assign(available=(ITEMS.item_id != 7).astype(int))) == [5, 7]


def test_an_item_that_a_whole_catalogue_lacks_is_left_out_and_the_setting_is_pointed_to(deliver, caplog):
    assert deliver(ITEMS[2:]) == []
    assert re.search(r"lacks 2 of the items .* data\.items\.complete: true", caplog.text)
    assert deliver(ITEMS[2:], complete=True) == [0, 1]
    assert deliver(ITEMS[1:], complete=True) == [0]


@pytest.mark.parametrize(
    ("table", "broken", "column"),
    [
        ("items", ITEMS.assign(price=ITEMS.price * 100), "price"),
        ("items", ITEMS.assign(category="undefined"), "category"),
        ("items", ITEMS.assign(available=False), "available"),
        ("users", USERS.assign(city="undefined"), "city"),
    ],
)
def test_a_file_that_replaces_most_values_stops_the_run_until_it_is_vouched_for(files, table, broken, column):
    tables = {"events": clubs_log()["events"], "items": ITEMS, "users": USERS}
    data = {name: files.write(f"{name}.csv", rows.to_csv(index=False)) for name, rows in tables.items()}
    files.run(**data)
    files.write("items.csv", ITEMS.assign(price=ITEMS.price * 1.2).to_csv(index=False))
    files.run(**data)

    before = files.log_bytes()
    files.write(f"{table}.csv", broken.to_csv(index=False))
    with pytest.raises(InputError, match=rf"(?s)catalogue shift.*{column}.*100% of the") as failure:
        files.run(**data)
    assert files.log_bytes() == before
    files.run({"accept_files": re.findall(r"add (\S+) to checks", str(failure.value))}, **data)
    assert files.log_bytes() != before
