"""Which tools a description gives, and what is said about one that is odd."""

import json

import pytest

from executor_pool import Registry, toolkit
from executor_pool.toolkit._openapi.document import Document
from planner_client import ConfigError

from .cases import SHOP, described

BASE = "http://127.0.0.1:9"  # nothing is sent


def mounted(description, **options):
    left_out = toolkit.mount_openapi(registry := Registry(), description, **{"base_url": BASE, **options})
    return registry._tools, left_out


def taking(schema):
    return {"post": {"operationId": "it", "requestBody": {"content": {"application/json": {"schema": schema}}}}}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def test_patterns_choose_operations_and_set_their_options():
    overrides = {"POST *": {"approval": True}, "refund": {"name": "pay_back", "key": "{body.note}"}}
    options = {"prefix": "shop_", "rate": "5/s", "effect": "idempotent", "overrides": overrides}
    tools, _ = mounted(SHOP, include=["*order*", "POST /refunds"], exclude="DELETE *", **options)
    assert {name: (tool.spec.effect, tool.spec.approval) for name, tool in tools.items()} == {
        "shop_getOrder": ("read", None),
        "shop_changeOrder": ("idempotent", None),
        "pay_back": ("idempotent", "True"),
    }
    assert all(tool.options.untrusted and "api.shop_127.0.0.1_9" in tool.limits for tool in tools.values())
    assert not mounted(SHOP, untrusted=False)[0]["refund"].options.untrusted


@pytest.mark.parametrize("suffix", [".json", ".yml"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_and_yaml_give_the_same_tools_however_they_are_saved(tmp_path, suffix, encoding):
    text = json.dumps(Document(SHOP).root, indent="\t") if suffix == ".json" else SHOP.read_text()
    (path := tmp_path / f"shop{suffix}").write_text(text, encoding, newline="\r\n")
    specs = [{name: tool.spec for name, tool in mounted(each)[0].items()} for each in (path, SHOP)]
    assert specs[0] == specs[1] and specs[0]["getOrder"].schema["properties"]["country"]["enum"] == ["NO", "SE"]


SCHEMAS = {
    "Pet": {"oneOf": [ref("Cat"), ref("Dog")], "discriminator": {"propertyName": "kind"}},
    "Cat": {"type": "object", "allOf": [ref("Pet"), {"required": ["lives"]}]},
    "Dog": {"type": "object", "required": ["id", "tricks"], "allOf": [ref("Stored")]},
    "Stored": {"properties": {"id": ref("Id")}},
    "Id": {"type": "string", "readOnly": True},
    "a/b c": {"type": "integer"},
    "Loop": ref("Loop"),
    **{f"Wide{n}": {"prefixItems": [ref(f"Wide{n + 1}")] * 2} for n in range(60)},
    "Wide60": {"type": "integer"},
}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "string", "enum": ["a"], "nullable": True}, [None, "a"], ["b"]),
        ({"allOf": [ref("Dog")], "nullable": True}, [None, {"tricks": 1}], [{}]),
        ({"type": ["integer", "null"], "exclusiveMaximum": 3}, [None, 2], [3]),
        ({"type": "integer", "maximum": 3, "exclusiveMaximum": False}, [3], [4]),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, [1], [[]]),
        (ref("Pet"), [{"lives": 9}, {"tricks": 1}], [{}]),
        ({"items": ref("a~1b%20c")}, [[1]], [[{}]]),
        (ref("Wide0"), [[[], []]], []),
        ({"type": "string", "pattern": "[[(", "required": True, "default": 5}, ["a"], [[]]),
        ({"properties": {"nullable": {"type": "integer"}, "$ref": {"type": "integer"}}}, [{}], [{"$ref": []}]),
    ],
)
def test_a_schema_takes_what_the_api_would(schema, valid, invalid):
    tools, _ = mounted(described({"/it": taking(schema)}, components={"schemas": SCHEMAS}))
    check = tools["it"].spec.parsed.schema.check
    assert [check({"body": each}) for each in valid] == [({"body": each}, None) for each in valid]
    assert all(check({"body": each})[1] for each in invalid)


def nested(depth):
    schema = {}
    for _ in range(depth):
        schema = {"items": schema}
    return schema


@pytest.mark.parametrize(
    ("path", "item", "said"),
    [
        ("/it", taking({"$ref": f"{BASE}/other.json"}), "no other file is read"),
        ("/it", taking({"items": {"$ref": "shop.yaml#/components/schemas/Order"}}), "no other file is read"),
        ("/it", taking(ref("Missing")), "the description lacks"),
        ("/it", taking(ref("Loop")), "refers to itself"),
        ("/it", taking({"type": "whole number"}), "not a valid JSON Schema"),
        ("/it", taking({"enum": list(range(60_000))}), "the limit"),
        ("/it", taking({"description": "\ud800"}), "not JSON"),
        ("/it", taking(nested(100)), "nested"),
        ("/it", taking(nested(2000)), "nested"),
        ("/it", {"get": {"operationId": "it", "parameters": [{"name": "a", "in": "body"}]}}, "parameters.0.in"),
        (
            "/it",
            {"get": {"operationId": "it", "parameters": [{"name": "a", "in": "query", "style": "label"}]}},
            "style",
        ),
        ("/it", {"get": {"operationId": "it", "servers": [{"url": "https://uploads.invalid"}]}}, "another server"),
        ("/it", {"get": "text"}, "must be an object"),
        ("/it", {"$ref": "paths/it.yaml"}, "no other file is read"),
        ("/../it", taking({}), "Its path"),
        ("@elsewhere.invalid/it", taking({}), "Its path"),
    ],
)
def test_one_odd_operation_costs_only_itself_and_is_named(caplog, path, item, said):
    tools, left_out = mounted(described({path: item, "/fine": {"get": {}}}, components={"schemas": SCHEMAS}))
    ((name, fault),) = left_out.items()
    assert list(tools) == ["get_fine"] and name.endswith("it") and said in fault
    assert f"the operation {name!r} is left out. {fault}" in caplog.text


def test_an_operation_of_another_server_can_be_mounted_apart():
    upload = {"post": {"operationId": "upload", "servers": [{"url": "https://uploads.invalid"}]}}
    tools, left_out = mounted(described({"/a": upload, "/b": {"get": {}}}), include="upload")
    assert (list(tools), left_out) == (["upload"], {})


def test_no_name_depends_on_the_order_of_the_operations():
    paths = {path: {"get": {"operationId": "same"}} for path in ("/a/b", "/a/{b}", "/c")}
    orders = (paths, dict(reversed(paths.items())))
    named = [{name: tool.spec.description for name, tool in mounted(described(each))[0].items()} for each in orders]
    assert named[0] == named[1] and len(named[0]) == 3 and named[0]["get_c"] == "GET /c"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"include": ["getOrders"]}, "Did you mean 'getOrder'"),
        ({"overrides": {"refunds": {"approval": True}}}, "No operation matches 'refunds'"),
        ({"overrides": {"refund": {"key": "{amount}"}}}, "'amount', which is no argument"),
        ({"exclude": "*"}, "no operation to mount"),
        ({"inlcude": "*"}, "Did you mean 'include'"),
        ({"timeout": -1}, "timeout=-1"),
        ({"base_url": "shop.invalid"}, "base_url must be the whole URL"),
        ({"base_url": "https://ann:secret@shop.invalid"}, "has a login"),
    ],
)
def test_a_wrong_option_is_an_error_and_no_operations_fault(options, said):
    with pytest.raises(ConfigError, match=said):
        mounted(SHOP, **options)


DOUBLING = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.yaml", None, "cannot be read: No such file"),
        ("a.yaml", "", "no OpenAPI description"),
        ("a.yaml", "swagger: '2.0'\npaths: {}", "Convert it to 3.0 or 3.1"),
        ("a.yaml", "openapi: 3.0.0\npaths:\n\t/a: {}", "line 3"),
        ("a.json", '{"openapi": "3.0.0",\n}', "line [12]"),
        ("a.yaml", DOUBLING, "its aliases stand for over"),
        ("a.yaml", "a: &a [*a]", "within what it stands for"),
        ("a.yaml", "- " * 900, "nested too deeply"),
        ("a.yaml", "a: !!python/name:print", "cannot be read as YAML"),
    ],
    ids=range(9),
)
def test_a_file_that_is_no_description_is_refused_with_the_cause(tmp_path, name, text, said):
    if text is not None:
        (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=f"{name}: .*{said}"):
        mounted(tmp_path / name)


def test_a_url_is_not_fetched():
    with pytest.raises(ConfigError, match="Save it"):
        mounted(f"{BASE}/openapi.json")
