"""Calls, and the requests that they must make."""

from pathlib import Path

from executor_pool import File

SHOP = Path(__file__).with_name("shop.yaml")

VALUES = {"text": "a b", "list": ["x", "y"], "object": {"w": 3, "h": 4}}
_SCHEMAS = {
    "text": {"type": "string"},
    "list": {"type": "array", "items": {"type": "string"}, "minItems": 2},
    "object": {"type": "object", "properties": {name: {"type": "integer"} for name in "wh"}, "required": ["w", "h"]},
}
# By place, style and `explode`: how each of the values is written. None is where OpenAPI defines no way.
_WRITTEN = {
    ("path", "simple", False): ("a%20b", "x,y", "w,3,h,4"),
    ("path", "simple", True): ("a%20b", "x,y", "w=3,h=4"),
    ("path", "label", False): (".a%20b", ".x,y", ".w,3,h,4"),
    ("path", "label", True): (".a%20b", ".x.y", ".w=3.h=4"),
    ("path", "matrix", False): (";v=a%20b", ";v=x,y", ";v=w,3,h,4"),
    ("path", "matrix", True): (";v=a%20b", ";v=x;v=y", ";w=3;h=4"),
    ("query", "form", False): ("v=a%20b", "v=x,y", "v=w,3,h,4"),
    ("query", "form", True): ("v=a%20b", "v=x&v=y", "w=3&h=4"),
    ("query", "spaceDelimited", False): (None, "v=x%20y", "v=w%203%20h%204"),
    ("query", "pipeDelimited", False): (None, "v=x%7Cy", "v=w%7C3%7Ch%7C4"),
    ("query", "deepObject", True): (None, None, "v%5Bw%5D=3&v%5Bh%5D=4"),
    ("header", "simple", False): ("a b", "x,y", "w,3,h,4"),
    ("header", "simple", True): ("a b", "x,y", "w=3,h=4"),
    ("cookie", "form", False): ("v=a%20b", "v=x,y", "v=w,3,h,4"),
    ("cookie", "form", True): ("v=a%20b", "v=x; v=y", "w=3; h=4"),
}
STYLES = {
    f"{place}_{style}_{'exploded_' * explode}{kind}": (place, style, explode, kind, text)
    for (place, style, explode), texts in _WRITTEN.items()
    for kind, text in zip(VALUES, texts, strict=True)
    if text
}


def described(paths, **more):
    return {"openapi": "3.1.0", "info": {"title": "Test", "version": "1"}, "paths": paths, **more}


def with_all_styles():
    paths = {}
    for name, (place, style, explode, kind, _) in STYLES.items():
        parameter = {"name": "v", "in": place, "required": True, "style": style, "explode": explode}
        operation = {"operationId": name, "parameters": [{**parameter, "schema": _SCHEMAS[kind]}]}
        paths[f"/{name}" + "/{v}" * (place == "path")] = {
            "get": {**operation, "responses": {200: {"description": "."}}}
        }
    return described(paths)


_TREE = {"name": "é", "children": [{"name": "b", "children": [{"name": "c"}]}]}
_ORDER = {"order_id": "a/b?c#d", "country": "NO", "page_size": 5.0, "query_order_id": True, "where": {"paid": False}}
_REFUND = {"amount": 5, "note": "a&b=c +é", "items": ["x", "y"], "labels": {"by": "ann"}}

# By tool: its arguments; and the request's line, content type and body.
SHOP_CALLS = {
    "getOrder": (
        _ORDER,
        "GET /orders/a%2Fb%3Fc%23d?country=NO&page%5Bsize%5D=5&order-id=true&where=%7B%22paid%22%3Afalse%7D",
        None,
        b"",
    ),
    "changeOrder": (
        {"order_id": "1", "body": {"note": None}},
        "PATCH /orders/1",
        "application/merge-patch+json",
        b'{"note":null}',
    ),
    "delete_orders_order-id": ({"order_id": "1"}, "DELETE /orders/1", None, b""),
    "categories_add": (
        {"body": _TREE},
        "POST /categories",
        "application/json",
        '{"name":"é","children":[{"name":"b","children":[{"name":"c"}]}]}'.encode(),
    ),
    "refund": (
        {"body": _REFUND},
        "POST /refunds",
        "application/x-www-form-urlencoded",
        b"amount=5&note=a%26b%3Dc%20%2B%C3%A9&items=x&items=y&labels%5Bby%5D=ann",
    ),
    "setLogo": ({"body": File(b"\x00\xff", "logo.png")}, "PUT /logo", "application/octet-stream", b"\x00\xff"),
    "setMotto": ({"body": "Blåbær"}, "PUT /motto", "text/plain", "Blåbær".encode()),
}
CLAIM = {
    "reason": "Broken",
    "receipt": File(b"%PDF-", "receipt.pdf"),
    "photos": [File(b"one", "1.png"), File(b"two", "2.png")],
    "address": {"city": "Oslo"},
}
