"""`adbandit products`: a file gives the rows that `PUT /products` would, or names its fault."""

import json
import re
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from adbandit.campaigns.storefront.product_file.reader import ProductFile
from adbandit.campaigns.storefront.products import parse_products
from adbandit.core.config.service import Limits
from adbandit.datasets.options import FileOptions
from adbandit.datasets.source import FileError
from adbandit_services.cli import app

PRODUCTS = [
    {"id": "007", "title": "1984", "price": 1234.5, "categories": ["Home, garden", "010"]}
    | {"features": {"weight": 2.0, "brand": "Crème"}, "in_stock": True},
    {"id": "1.10", "title": "[1,2]", "price": 7, "categories": ["NA"], "in_stock": False},
    {"id": "NA", "title": "null", "features": {"weight": 0.5, "brand": None}},
]
FILES = {
    "plain.csv": """id,title,price,categories,in_stock,brand,weight
007,1984,1234.5,"Home, garden|010",in_stock,Crème,2
1.10,"[1,2]",7,NA,0,,
NA,null,,,,,0.5
""",
    "spreadsheet.csv": """Products of March;;;;;;;;
SKU;Name;Price;Category;Stock;brand;weight;Description;Picture
007;1984;1.234,50 €;Home, garden | 010;12;Crème;2,0;A book;https://shop.example/1.jpg
1.10;[1,2];7,- €;NA;-1;;;;
NA;null;;;;;0,5;;
""",
    "objects.tsv": """productId\tTitle\tPRICE\tcategories\tavailability\tFeatures
007\t1984\t$1,234.50\t["Home, garden", "010"]\tIn stock\t{"weight": 2, "brand": "Crème"}
1.10\t[1,2]\t$7\t['NA']\tout of stock\t{}
NA\tnull\t\t[]\t\t{"weight": 0.5, "brand": null}
""",
    "lines.jsonl": "\n".join(map(json.dumps, PRODUCTS)),
}


def read(path, text=None, named=None, separator=None, **options):
    if text is not None:
        path.write_text(text)
    found = ProductFile(path, FileOptions(**options), named or {}, separator)
    return list(found.checked(Limits()))


def sent(products):
    return list(parse_products(json.dumps(products).encode(), Limits()))


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_rows_that_the_route_stores(tmp_path, name):
    assert read(tmp_path / name, FILES[name]) == sent(PRODUCTS)


def test_so_does_parquet(tmp_path):
    pyarrow.parquet.write_table(pa.Table.from_pylist(PRODUCTS), path := tmp_path / "p.parquet")
    assert read(path) == sent(PRODUCTS)


def test_an_object_of_features_keeps_its_names_and_types(tmp_path):
    features = {"Size": "42", "size": 42, "brand_id": 7, "v": [1.0, 2.0], "url": "https://a"}
    products = [{"id": 1, "categories": [5], "features": features}, {"id": 2, "title": None}]
    text = "\n".join(map(json.dumps, products)).replace("null", "NaN")
    assert read(tmp_path / "p.jsonl", text) == sent(products)


def test_a_file_of_ids_alone(tmp_path):
    assert read(tmp_path / "p.csv", "id\na b\nc d\n") == sent([{"id": "a b"}, {"id": "c d"}])


def test_flags_settle_what_is_in_doubt(tmp_path):
    text = 'sku,product_id,Preis,categories\n01,x,1.990,"a, b"\n'
    named = {"id": "SKU", "price": "preis"}
    found = read(tmp_path / "p.csv", text, named, ",", decimal=",", ignore=["product_id"])
    assert found == sent([{"id": "01", "price": 1990, "categories": ["a", "b"]}])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,price\na,1\nb,5k", "line 3, column 'price': '5k' is no price"),
        ("id,price\na,1\nb,-2", "line 3, column 'price': price: Input should be greater"),
        ("id,price\na,$1\nb,2 €", "line 3, column 'price': '2 €' is no price in $"),
        ("id,price\na,12\nb,1.990", "with --decimal"),
        ("id,stock\na,1\nb,soon", "line 3, column 'stock': 'soon' is no stock"),
        ("id,title\na,x\n,y", "line 3, column 'id': the id is missing"),
        ("id,title\n4.00638E+12,x", "line 2, column 'id': a spreadsheet has rounded"),
        ('id,categories\na,"Home, garden"', "--category-separator ','"),
        ("id,categories\na,['x'", "line 2, column 'categories': \"['x'\" is a list that is cut"),
        ("id,features\na,light", "line 2, column 'features': should be a JSON object"),
        ('{"id": "a", "features": {"x": {}}}', "line 1, column 'features': features.x: "),
        (f'{{"id": "a", "title": {"[" * 20_000}{"]" * 20_000}}}', "'title': it is nested"),
        ("sku,product_id\na,b", "id could be 'sku' or 'product_id'; say which with --id"),
        ("code,title\na,b", "name the column of ids with --id"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(FileError, match=re.escape(message)):
        read(tmp_path / "p.csv", text)


def test_the_command_loads_all_or_nothing(tmp_path):
    def load(text):
        (path := tmp_path / "p.csv").write_text(text)
        return CliRunner().invoke(app, ["products", str(path), "--data-dir", str(tmp_path)])

    said = load(FILES["spreadsheet.csv"]).output
    for line in ("id: SKU", "feature: brand, weight", "(a URL): Picture", "Loaded 3 products"):
        assert line in said
    assert "line 5, column 'Stock': a blank means in stock" in said
    refusal = str(load("id,title\nnew,x\n007,y\nnew,z\n").exception)
    assert re.search(r"line 4, column 'id': the id 'new' is also in .*line 2", refusal)
    with closing(sqlite3.connect(tmp_path / "campaigns.db")) as db:
        rows = db.execute("SELECT * FROM adbandit_products ORDER BY id").fetchall()
    assert [row[:-1] for row in rows] == sent(PRODUCTS)
