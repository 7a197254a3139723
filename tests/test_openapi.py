import json
import time
from typing import Annotated, Literal

import pytest
from fastapi import (
    Cookie,
    Depends,
    FastAPI,
    Form,
    Header,
    HTTPException,
    Query,
    Request,
    Response,
    UploadFile,
)
from fastapi.responses import RedirectResponse, StreamingResponse
from fastapi.security import APIKeyQuery, HTTPBasic, HTTPBasicCredentials, HTTPBearer
from pydantic import BaseModel
from source_servers import NO_TELEMETRY, serving

from toolweave import ToolContext, ToolError, ToolweaveError
from toolweave.common.errors import DeclarationError
from toolweave.tools import openapi_tools
from toolweave.tools.outcomes import outcome_is_unknown

pytestmark = pytest.mark.filterwarnings("ignore:upload cannot be a tool")
CREDENTIALS = {"HTTPBearer": "t0ken-abc", "APIKeyQuery": "k3y/+ x", "HTTPBasic": ("ada", "pa55word")}


class Pet(BaseModel):
    name: str
    kind: Literal["cat", "dog"] = "cat"
    young: list["Pet"] = []


def pet_shop():
    tags = [{"name": "pets", "description": "The animals."}]
    app = FastAPI(
        telemetry=NO_TELEMETRY, openapi_tags=tags, generate_unique_id_function=lambda route: route.name
    )

    @app.get("/pets", tags=["pets"])
    def find_pets(
        tag: Annotated[list[str], Query()] = (),
        sold: bool | None = None,
        x_region: Annotated[str | None, Header()] = None,
        session: Annotated[str | None, Cookie()] = None,
    ):
        return {"tag": tag, "sold": sold, "region": x_region, "session": session}

    @app.post("/pets", tags=["pets"])
    def add_pet(pet: Pet, idempotency_key: Annotated[str, Header()], response: Response):
        response.set_cookie("session", "of-another-user")
        return {"pet": pet, "key": idempotency_key}

    @app.put("/pets/{name}", tags=["pets"])
    def replace_pet(name: str, pet: Pet):
        return {"old": name, "new": pet.name}

    @app.delete("/pets/{name}", tags=["pets"], status_code=204)
    def remove_pet(name: str):
        if name != "rex":
            raise HTTPException(404, f"No pet {name}")

    @app.delete("/pets/{name}/records", tags=["pets"])
    def remove_records(name: str): ...

    @app.get("/echo/{rest:path}")
    def echo(rest: str, request: Request):
        return {"rest": rest, "raw": request.scope["raw_path"].decode(), "query": request.url.query}

    @app.get("/bearer", dependencies=[Depends(HTTPBearer())])
    def bearer(request: Request, fail: bool = False):
        if fail:
            raise HTTPException(403, f"{request.headers['authorization']} may not")
        return {"ok": request.headers["authorization"] == "Bearer t0ken-abc", "saw": dict(request.headers)}

    @app.get("/keyed")
    def keyed(key: Annotated[str, Depends(APIKeyQuery(name="key"))], request: Request):
        return {"ok": key == "k3y/+ x", "saw": [key, str(request.url)]}

    @app.get("/basic")
    def basic(who: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]):
        return {"ok": (who.username, who.password) == ("ada", "pa55word"), "saw": who.password}

    @app.post("/trouble")
    def trouble(status: int = 200, sleep: float = 0, size: int = 0):
        time.sleep(sleep)
        return Response("x" * size, status, media_type="text/plain")

    @app.get("/big")
    def big():
        return StreamingResponse(iter(lambda: b"x" * 65536, None))

    @app.get("/moved")
    def moved():
        return RedirectResponse("/pets")

    @app.post("/form")
    def form(note: Annotated[str, Form()]):
        return note

    @app.post("/upload")
    def upload(file: UploadFile): ...

    return app


@pytest.fixture(scope="module")
def url():
    with serving(pet_shop()) as address:
        yield address


@pytest.fixture(scope="module")
def api(url):
    with openapi_tools(f"{url}/openapi.json", credentials=CREDENTIALS, max_bytes=100_000) as kit:
        yield kit


def document(operation, path="/echo/x", method="get", **more):
    return {"openapi": "3.0.3", "paths": {path: {method: {"operationId": "it", **operation}}}, **more}


def test_the_method_decides_how_a_call_is_treated(api):
    names = ["find_pets", "add_pet", "replace_pet", "remove_pet"]
    assert [api[name].readonly for name in names] == [True, False, False, False]
    assert [api[name].idempotent for name in names] == [False, False, True, True]


def test_tools_are_grouped_by_tag(api):
    assert api.by_tag["pets"][:2] == [api["find_pets"], api["add_pet"]]
    assert api["echo"] in api.by_tag["default"]
    assert api.tags["pets"] == "The animals."


def test_parameters_go_to_their_places(api):
    found = api["find_pets"](**{"tag": ["a&b", "猫"], "sold": False, "x-region": "eu", "session": "s1"})
    assert found == {"tag": ["a&b", "猫"], "sold": False, "region": "eu", "session": "s1"}


def test_a_post_sends_the_calls_idempotency_key_which_the_model_cannot_set(api):
    add = api["add_pet"]
    arguments = add.validate({"name": "Tom", "young": [{"name": "Kit"}]})
    answer = add.handler(arguments, ToolContext(idempotency_key="key-1"))
    assert (answer["key"], answer["pet"]["young"][0]["name"]) == ("key-1", "Kit")
    assert list(add.parameters.schema["properties"]) == ["name", "kind", "young"]


def test_a_recursive_schema_is_validated_to_its_depth(api):
    with pytest.raises(ToolError, match=r"young\.0\.kind"):
        api["add_pet"].validate({"name": "Tom", "young": [{"name": "Kit", "kind": "owl"}]})


def test_a_body_whose_field_clashes_with_a_parameter_stays_whole(api):
    assert api["replace_pet"](name="rex", body={"name": "max"}) == {"old": "rex", "new": "max"}


def test_forms_and_empty_answers(api):
    assert api["form"](note="a=b&c 猫") == "a=b&c 猫"
    assert api["remove_pet"](name="rex") == {"status": 204}


def test_cookies_are_not_kept_between_calls(api):
    api["add_pet"](name="Tom")
    assert api["find_pets"]()["session"] is None


@pytest.mark.parametrize("value", ["a/b", "a?x=1#y", "100%", "%2e%2e", "猫 {rest}"])
def test_a_path_value_stays_one_value(api, value):
    answer = api["echo"](rest=value)
    assert (answer["rest"], answer["raw"].count("/"), answer["query"]) == (value, 2, "")


@pytest.mark.parametrize("value", ["", ".", "..", "../pets", "rex/records", "rex/records/"])
def test_a_path_value_cannot_lead_to_another_operation(api, value):
    with pytest.raises(ToolError, match="path"):
        api["remove_pet"](name=value)


def test_a_header_value_cannot_add_a_header(api):
    with pytest.raises(ToolError, match="one line"):
        api["find_pets"](**{"x-region": "eu\r\nx-admin: 1"})


@pytest.mark.parametrize("name", ["bearer", "keyed", "basic"])
def test_credentials_are_sent_and_never_shown(api, name):
    answer = api[name]()
    shown = json.dumps([answer, api[name].parameters.schema])
    assert answer["ok"]
    assert not any(secret in shown for secret in ("t0ken", "k3y", "pa55word"))


def test_credentials_are_masked_in_errors(api):
    with pytest.raises(ToolError, match=r"HTTP 403.*\*{8} may not"):
        api["bearer"](fail=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"credentials": {"HTTPBaerer": "hunter2"}}, "Did you mean 'HTTPBearer'"),
        ({"credentials": {"HTTPBasic": "hunter2"}}, "pair"),
        ({"credentials": {"HTTPBearer": "hunter2\n"}}, "line break"),
        ({"headers": {"X-Key": None}}, "X-Key"),
        ({"only": ["upload"]}, "uploads a file"),
        ({"approval": True}, "options="),
    ],
)
def test_mistakes_in_the_declaration_are_explained(url, options, message):
    with pytest.raises(DeclarationError, match=message) as raised:
        openapi_tools(f"{url}/openapi.json", **options)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("status", "unknown"), [(404, False), (429, False), (500, False), (502, True), (503, False), (504, True)]
)
def test_only_a_gateway_error_leaves_a_write_unknown(api, status, unknown):
    with pytest.raises(ToolweaveError, match=f"HTTP {status}") as raised:
        api["trouble"](status=status)
    assert outcome_is_unknown(raised.value) is unknown


def test_a_read_timeout_leaves_a_write_unknown(url):
    with openapi_tools(f"{url}/openapi.json", options={"*": {"timeout": 0.1}}) as kit:
        with pytest.raises(Exception, match="timed out") as raised:
            kit["trouble"](sleep=1)
        assert outcome_is_unknown(raised.value)


def test_an_endless_answer_fails_a_read_but_a_large_one_does_not_fail_a_write(api):
    with pytest.raises(ToolError, match="100,000 bytes"):
        api["big"]()
    assert "succeeded" in api["trouble"](size=200_000)["note"]


def test_redirects_are_not_followed(api):
    with pytest.raises(ToolError, match="leads to /pets"):
        api["moved"]()


def test_what_cannot_be_offered_is_listed_with_a_warning(url):
    with pytest.warns(UserWarning, match="upload cannot be a tool"):
        assert list(openapi_tools(f"{url}/openapi.json").skipped) == ["upload"]


@pytest.mark.parametrize(
    ("style", "value", "query"),
    [
        ({"explode": False}, [1, 2], "v=1%2C2"),
        ({"style": "pipeDelimited"}, ["a", "b"], "v=a%7Cb"),
        ({"style": "deepObject"}, {"a": 1}, "v%5Ba%5D=1"),
        ({}, {"a": 1, "b": True}, "a=1&b=true"),
        ({"content": {"application/json": {}}}, [1], "v=%5B1%5D"),
    ],
)
def test_query_styles(url, style, value, query):
    kit = openapi_tools(document({"parameters": [{"name": "v", "in": "query", **style}]}), base_url=url)
    assert kit["it"](v=value)["query"] == query


YAML = """
openapi: 3.0.3
servers: [{url: "https://{region}.example.com", variables: {region: {default: eu}}}]
paths:
  /orders/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    patch:
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Order"}}}
      responses: {200: {description: ok}}
components:
  parameters:
    Id: {name: id, in: path, schema: {type: integer}}
  schemas:
    Order:
      type: object
      required: [created, country]
      properties:
        created: {type: string, readOnly: true}
        country: {type: string, enum: [NO, SE], nullable: true}
        version: {type: string, enum: [2024-01-31]}
        title: {type: number, minimum: 0, exclusiveMinimum: true}
"""


def test_a_yaml_document_of_version_3_0(tmp_path):
    (tmp_path / "api.yaml").write_text(YAML)
    patch = openapi_tools("api.yaml")["patch_orders_id"]
    assert patch.parameters.schema["required"] == ["id", "country"]
    for country in ("NO", None):
        patch.validate({"id": 1, "country": country, "version": "2024-01-31", "title": 0.5})
    with pytest.raises(ToolError, match="title"):
        patch.validate({"id": 1, "country": "SE", "title": 0})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"swagger": "2.0"}, "Swagger 2"),
        ({"title": "x"}, "not an OpenAPI 3"),
        ({"openapi": "3.1.0"}, "no 'paths'"),
        ("missing.json", "No such file"),
        (document({}), "base_url"),
        (document({}, path="@evil.example/"), "must begin with '/'"),
        (document({"parameters": [{"$ref": "other.yaml#/Id"}]}), "Bundle"),
        (document({"parameters": [{"$ref": "#/nowhere"}]}), "does not define"),
        (document({"parameters": [{"name": "a"}]}), "not valid OpenAPI"),
        (document({"parameters": [{"name": "a", "in": "query", "schema": {"type": "int"}}]}), "a.type"),
    ],
)
def test_a_faulty_document_is_explained(source, message):
    with pytest.raises(DeclarationError, match=message):
        openapi_tools(source)
