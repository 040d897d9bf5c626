"""Invented rows in the layouts of the public data sets."""

import gzip
import json
from datetime import datetime

import pyarrow as pa

from seqrank.core.schema import anonymous_item

EVENT = ("user_id", "item_id", "timestamp", "behavior")


def test_alimama(site):
    site.load(
        preset="alimama",
        events=site.write("behavior_log.csv", "user,time_stamp,btag,cate,brand\n5,1494000000,cart,60,900\n"),
        impressions=site.write(
            "raw_sample.csv", "user,time_stamp,adgroup_id,pid,nonclk,clk\n5,1494000100,1,43_10,0,1\n"
        ),
        items=site.write(
            "ad_feature.csv", "adgroup_id,cate_id,campaign_id,customer,brand,price\n1,60,8,2,NULL,170.0\n"
        ),
        users=site.write(
            "user_profile.csv",
            "userid,cms_segid,cms_group_id,final_gender_code,age_level,pvalue_level,shopping_level,"
            "occupation,new_user_class_level \n5,0,5,2,5,,3,0,3\n",
        ),
    )
    unnamed = anonymous_item({"category": "60", "brand": "900"})
    assert site.rows("events", *EVENT) == [("5", unnamed, 1494000000000, "cart")]
    assert site.rows("impressions", "item_id", "label", "pid", "nonclk") == [("1", 1, "43_10", None)]
    assert site.rows("items", "item_id", "category", "brand", "price") == [
        ("1", "60", None, 170.0),
        (unnamed, "60", "900", None),
    ]
    assert site.rows("users", "user_id", "age_level", "new_user_class_level") == [("5", "5", "3")]


def test_taobao(site):
    content = "1,20,300,pv,1511544070\n1,21,300,buy,1505000000\n2,20,300,pv"
    manifest = site.load(preset="taobao", events=site.write("UserBehavior.csv", content), max_rejected=0.7)
    assert site.rows("events", *EVENT) == [("1", "20", 1511544070000, "pv")]
    assert site.rows("items", "item_id", "category") == [("20", "300")]
    assert manifest.deliveries[0].stats.rejected == 2


def test_amazon(site):
    review = {
        "reviewerID": "A1",
        "asin": "0001",
        "overall": 5.0,
        "unixReviewTime": 1400000000,
        "summary": 'a\n"b"',
    }
    metadata = [
        {"asin": "0001", "price": 3.5, "categories": [["Beauty", "Men's"], ["Gifts"]]},
        {"asin": "B2", "brand": "X"},
    ]
    site.load(
        preset="amazon",
        events=site.write("reviews.json.gz", gzip.compress(json.dumps(review).encode())),
        items=site.write("meta.json.gz", gzip.compress("\n".join(map(repr, metadata)).encode())),
    )
    assert site.rows("events", *EVENT) == [("A1", "0001", 1400000000000, "event")]
    assert site.rows("items", "item_id", "price", "brand", "categories") == [
        ("0001", 3.5, None, ["Beauty", "Men's", "Gifts"]),
        ("B2", None, "X", None),
    ]


def test_movielens(site):
    site.load(
        preset="movielens",
        events=site.write(
            "ratings.csv", "userId,movieId,rating,timestamp\n1,7,4.0,1260759144\n1,8,3.5,1260759145\n"
        ),
        items=site.write("movies.csv", 'movieId,title,genres\n7,"Film, A (1995)",Comedy|Drama\n'),
    )
    assert site.rows("events", "item_id", "behavior") == [("7", "like"), ("8", "rate")]
    assert site.rows("items") == [{"item_id": "7", "valid_from": None, "genres": ["Comedy", "Drama"]}]


def test_movielens_1m(site):
    site.load(
        preset="movielens-1m",
        events=site.write("ratings.dat", "1::7::5::978300760\n"),
        items=site.write("movies.dat", '7::"Été": Part 2 (1995)::Comedy|Drama\n'.encode("latin-1")),
        users=site.write("users.dat", "1::F::25::10::02460\n"),
    )
    assert site.rows("events", *EVENT) == [("1", "7", 978300760000, "like")]
    assert site.rows("items", "genres") == [(["Comedy", "Drama"],)]
    assert site.rows("users", "gender", "age") == [("F", "25")]


def test_jd(site):
    content = "11+5+70+30+45 11+7+70+0+45 12+5+71+9+9\n\n13+2+70+4+4\n13+2\n"
    manifest = site.load(preset="jd", events=site.write("JD_sample", content), max_rejected=0.2)
    assert site.rows("events", "user_id", "item_id", "behavior", "dwell") == [
        ("1", "11", "5", 45.0),
        ("1", "11", "7", 45.0),
        ("1", "12", "5", 9.0),
        ("3", "13", "2", 4.0),
    ]
    first, second, third, _ = (time for (time,) in site.rows("events", "timestamp"))
    assert (second - first, third - second) == (30_000, 1)
    assert site.rows("items", "item_id", "category") == [("11", "70"), ("12", "71"), ("13", "70")]
    assert manifest.deliveries[0].stats.rejected == 1


def test_retailrocket(site):
    properties = "timestamp,itemid,property,value\n" + "".join(
        f"{1433000000000 + n},9,{name},{value}\n"
        for n, (name, value) in enumerate(
            [("categoryid", 13), ("888", "n1.0 5"), ("categoryid", 13), ("categoryid", 14)]
        )
    )
    site.load(
        preset="retailrocket",
        events=site.write(
            "events.csv", "timestamp,visitorid,event,itemid,transactionid\n1433221332117,2,view,9,\n"
        ),
        items=site.write("item_properties_part1.csv", properties),
    )
    assert site.rows("events", *EVENT) == [("2", "9", 1433221332117, "view")]
    assert site.rows("items", "valid_from", "category") == [(1433000000000, "13"), (1433000000003, "14")]


def test_ebnerd(site):
    times = [datetime(2023, 5, 1, 0, 0, second) for second in range(3)]
    history = {
        "article_id_fixed": [[90, 91]],
        "impression_time_fixed": [times[:2]],
        "read_time_fixed": [[7.0, None]],
    }
    behaviors = {
        "impression_id": [4],
        "impression_time": times[2:],
        "device_type": [2],
        "next_read_time": [16.0],
    }
    slate = {"article_ids_inview": [[92, 93]], "article_ids_clicked": [[93]]}
    site.load(
        preset="ebnerd",
        events=site.write("history.parquet", pa.table({"user_id": [1]} | history)),
        impressions=site.write("behaviors.parquet", pa.table({"user_id": [1]} | behaviors | slate)),
    )
    assert site.rows("events", "item_id", "dwell") == [("90", 7.0), ("91", None)]
    assert sorted(site.rows("impressions", "request_id", "item_id", "label")) == [
        ("4", "92", 0),
        ("4", "93", 1),
    ]
    assert site.manifest().fields("impressions") == {"device_type": "categorical"}
