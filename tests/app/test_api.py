"""The HTTP API. Its roles are tested with the route table, in test_sharing.py."""

import json
import os
import re
import shutil
import subprocess

import pytest

from app.web.access import Role
from app.web.server import warm_up_server
from app.web.uploads import MAX_FILES_PER_REQUEST
from tests.app.servers import PASSWORD, SHARED, copy_library, launch_app
from tests.app.test_uploads import create_zip
from tests.synthetic_images import create_photo_file


@pytest.fixture(scope="module")
def app(model, taught_library_path, tmp_path_factory):
    with launch_app(model, copy_library(taught_library_path, tmp_path_factory.mktemp("api")), **SHARED) as launched:
        launched.accounts.add_account("records", Role.EDITOR, PASSWORD)
        yield launched


@pytest.fixture(scope="module")
def api(app):
    client = app.create_client(app.create_token("records"))
    client.base_url = client.base_url.join("api/v1/")
    return client


def create_part(name, pattern, seed):
    return ("photos", (name, create_photo_file(pattern, seed).read()))


def get_json(response, expected_status=200):
    assert response.status_code == expected_status, response.text
    return response.json()


def test_health_reports_only_readiness(app):
    assert get_json(app.create_client().get("healthz"), 503) == {"ready": False}
    warm_up_server(app.server.context)
    assert get_json(app.create_client().get("healthz")) == {"ready": True}


@pytest.mark.parametrize(
    ("form", "flags"),
    [
        ({}, []),
        ({"one_case": True, "age": 80}, ["--one-case", "--age=80"]),
        ({"one_case": True, "taught_only": True}, ["--one-case", "--taught-only"]),
        (
            {"consider": ["Red ring", "Dark spot"], "box": "0.1,0.1,0.9,0.9", "kind": "clinical"},
            ["--consider=Red ring", "--consider=Dark spot", "--box=0.1,0.1,0.9,0.9", "--kind=clinical"],
        ),
    ],
    ids=["default", "age", "one case", "narrowed"],
)
def test_classify_returns_what_the_command_prints(app, api, scan, tmp_path, monkeypatch, form, flags):
    parts = [create_part("a.jpg", "ring", 9), ("photos", ("b.jpg", b"not a photo")), create_part("c.jpg", "spot", 9)]
    monkeypatch.chdir(tmp_path)
    for _, (name, content) in parts:
        (tmp_path / name).write_bytes(content)
    library_path = app.state.owner_clinic.library.path
    output = scan("classify", "a.jpg", "b.jpg", "c.jpg", "--json", "--library", library_path, *flags)[1]
    results = get_json(api.post("classify", files=parts, data=form))
    assert results == [json.loads(line) for line in output.splitlines()]
    assert sum("error" in result for result in results) == 1


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_documented_curl_example(app, tmp_path, pytestconfig):
    blocks = re.findall(r"```sh\n(curl.*?)```", (pytestconfig.rootpath / "docs/api.md").read_text(), re.DOTALL)
    for name, seed in (("known.jpg", 20), ("new.jpg", 21)):
        (tmp_path / name).write_bytes(create_photo_file("ring", seed).read())
    environment = os.environ | {"SCAN_TOKEN": app.create_token("records"), "no_proxy": "*"}
    taught, classified = (
        json.loads(subprocess.check_output(["sh", "-c", command], cwd=tmp_path, env=environment))
        for command in blocks[0].replace("7860", str(app.port)).split("\n\n")
    )
    assert (taught["added"], taught["conditions"][0]["name"]) == (1, "Morphea")
    assert "Morphea" in [candidate["condition"] for candidate in classified[0]["ranking"]]
    library = app.state.owner_clinic.library
    (photo,) = library.list_photos(library.find_condition("Morphea").id)
    assert (photo.metadata.patient, photo.metadata.basis) == ("P17", "histology")
    assert library.list_history()[0].actor == "records"


def test_teach_from_a_zip_then_edit_and_delete_the_condition(api):
    def find_condition(name):
        return next((item for item in get_json(api.get("conditions")) if item["name"] == name), None)

    members = {f"Lichen planus/P{seed}/a.jpg": create_photo_file("spot", seed).read() for seed in (30, 31)}
    parts = [("photos", ("photos.zip", create_zip(members | {"Lichen planus/P30/b.jpg": b"damaged"})))]
    assert get_json(api.post("teach", files=parts, data={"dry_run": True}))["added"] == 2
    assert find_condition("Lichen planus") is None
    first, second = (get_json(api.post("teach", files=parts)) for _ in range(2))
    assert (first["added"], len(first["problems"]), second["added"], second["already_present"]) == (2, 1, 0, 2)

    condition = find_condition("Lichen planus")
    assert (condition["photos"], condition["patients"], condition["serious"]) == (2, 2, False)
    path, update = f"conditions/{condition['id']}", {"serious": True, "version": condition["version"]}
    assert get_json(api.patch(path, json=update)) == condition | {"serious": True, "version": update["version"] + 1}
    assert api.patch(path, json=update).status_code == 409
    assert get_json(api.patch(path, json={"name": "Lichen nitidus"}))["serious"]
    assert api.delete(path).status_code == 204
    assert (find_condition("Lichen nitidus"), api.delete(path).status_code) == (None, 404)


def test_case_from_creation_to_deletion(api):
    form = {"patient": "P40", "age": 61, "date": "2026-03-04", "status": "awaiting_histology"}
    case = get_json(api.post("cases", files=[create_part("a.jpg", "spot", 40)], data=form), 201)
    path = f"cases/{case['id']}"
    assert form.items() <= case.items()
    assert get_json(api.get("cases", params={"status": "awaiting_histology"})) == [case] == [get_json(api.get(path))]
    assert get_json(api.get("cases", params={"patient": "P41"})) == []
    assert get_json(api.get(f"{path}/result"))["ranking"][0]["condition"] == case["top_conditions"][0]

    updated = get_json(api.patch(path, json={"notes": "Punch biopsy", "age": None}))
    assert updated == case | {"notes": "Punch biopsy", "age": None, "version": case["version"] + 1}
    diagnosis = {"diagnosis": "Pilomatricoma", "basis": "histology"}
    assert api.put(f"{path}/diagnosis", json=diagnosis | {"version": case["version"]}).status_code == 409
    diagnosed = get_json(api.put(f"{path}/diagnosis", json=diagnosis))
    assert (diagnosed["status"], diagnosed["photos"][0]["taught"]) == ("diagnosed", True)
    assert get_json(api.patch(path, json={"notes": ""}))["status"] == "diagnosed"
    assert (api.delete(path).status_code, api.get(path).status_code) == (204, 404)


@pytest.mark.parametrize(
    ("path", "file_count", "form", "expected_status", "expected_text"),
    [
        ("classify", 0, {"kind": "clinical"}, 422, "photos"),
        ("classify", 1, {"taughtonly": True}, 422, "taughtonly"),
        ("classify", 1, {"box": "1,2"}, 400, "box"),
        ("classify", MAX_FILES_PER_REQUEST + 1, {}, 400, str(MAX_FILES_PER_REQUEST)),
        ("teach", 1, {}, 400, "condition"),
        ("cases", 1, {}, 400, "a.jpg"),
        ("cases", 1, {"follows": 10**30}, 422, "follows"),
    ],
)
def test_bad_request_names_its_cause(api, path, file_count, form, expected_status, expected_text):
    response = api.post(path, files=[("photos", ("a.jpg", b"not a photo"))] * file_count, data=form)
    assert expected_text in get_json(response, expected_status)["detail"]


def test_bearer_is_a_token_or_the_shared_password(app):
    statuses = [app.create_client(token).get("api/v1/cases").status_code for token in ("", "scan_x", "x", PASSWORD)]
    assert statuses == [401, 401, 401, 403]


def test_schema_and_docs_list_the_same_endpoints(api, pytestconfig):
    schema = get_json(api.get("openapi.json"))
    endpoints = {
        f"{method.upper()} {re.sub(r'\{\w+\}', '{id}', path.removeprefix('/api/v1'))}"
        for path, methods in schema["paths"].items()
        for method in methods
    }
    assert endpoints == set(re.findall(r"`([A-Z]+ /[\w/{}]+)`", (pytestconfig.rootpath / "docs/api.md").read_text()))
    classify = schema["paths"]["/api/v1/classify"]["post"]
    assert (list(classify["requestBody"]["content"]), classify["security"]) == (
        ["multipart/form-data"],
        [{"HTTPBearer": []}],
    )


def test_demo_only_classifies_and_limits_each_address(model, monkeypatch):
    monkeypatch.setattr("app.web.dependencies.DEMO_API_REQUESTS_PER_MINUTE", 2)
    with launch_app(model, allow_edit=True) as demo:
        client, parts = demo.create_client(), [create_part("a.jpg", "spot", 9)]
        assert all(item["built_in"] for item in get_json(client.post("api/v1/classify", files=parts))[0]["ranking"])
        assert client.post("api/v1/teach", files=parts, data={"condition": "Morphea"}).status_code == 403
        assert client.get("accounts").status_code == 403
        assert [client.get("api/v1/conditions").status_code for _ in range(2)] == [200, 429]
        assert client.get("api/v1/conditions", headers={"X-Forwarded-For": "192.0.2.1"}).status_code == 200
