"""A stand-in for the REST API of Kubeflow Pipelines, behind a gateway: kfp_server.py OPTIONS.

It prints its address. Each line of JSON on standard input then changes its options, and is
answered with all that it holds. It ends with its input. The options:

  multi_user   whether a namespace is mandatory
  token        the bearer token that it wants, or
  cookie       the cookie that it wants; without either it shows a login page
  inline_login whether that page comes in place of the answer, and not through a redirect
  swagger      KFP's swagger file; departures from it are listed under `faults`
  cluster      the test cluster's namespace in which runs are carried out, as Argo Workflows
  state        without a cluster, the state of every run
  terminate    terminates the last run, as somebody might on its page
  away         how many requests to answer with 503
  lose         the end of a path; the next POST to it is carried out, but its answer is lost
"""

import email
import json
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import yaml
from swagger import Swagger

Json = dict[str, Any]

GATEWAY, API = "/pipeline", "/apis/v2beta1/"
LOGIN_PAGE = "<!DOCTYPE html><html><h2>Log in to Your Account</h2></html>"

options: Json = json.loads(sys.argv[1])
held: dict[str, list[Any]] = {
    name: [] for name in ("pipelines", "pipeline_versions", "experiments", "runs", "faults")
}
files: dict[str, list[Json]] = {}
terminated: set[str] = set()
lock = threading.Lock()


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def matching(collection: str, **fields: Any) -> list[Json]:
    return [item for item in held[collection] if all(item.get(k) == v for k, v in fields.items())]


def one(collection: str, **fields: Any) -> Json:
    if found := matching(collection, **fields):
        return found[0]
    raise Refusal(404, f"ResourceNotFoundError: {collection} {fields} not found")


def add(collection: str, item: Json, *unique: str) -> Json:
    if unique and matching(collection, **{key: item.get(key) for key in unique}):
        raise Refusal(409, "Already exist error")
    held[collection].append(item | {f"{collection[:-1]}_id": str(uuid.uuid4())})
    added: Json = held[collection][-1]
    return added


def scope(given: Json) -> Json:
    if not options.get("multi_user"):
        return {}
    if not given.get("namespace"):
        raise Refusal(400, "Invalid input error: a namespace is required in multi-user mode")
    if given["namespace"] == "forbidden":
        raise Refusal(403, "PermissionDenied: User 'user@example.com' is not authorized")
    return {"namespace": given["namespace"]}


def page(collection: str, query: Json, **fields: Any) -> Json:
    for predicate in json.loads(query.get("filter", "{}")).get("predicates", []):
        fields[predicate["key"]] = predicate["string_value"]
    found = matching(collection, **fields)
    # As in protobuf's JSON, what is empty is left out.
    return {collection: found, "total_size": len(found)} if found else {}


def add_version(pipeline_id: str, name: str, form: Json) -> Json:
    fields = {"pipeline_id": pipeline_id, "name": name, "display_name": name}
    version = add("pipeline_versions", fields, "pipeline_id", "name")
    files[version["pipeline_version_id"]] = list(yaml.safe_load_all(form["uploadfile"]))
    return version


def start(run: Json) -> Json:
    one("experiments", experiment_id=run["experiment_id"])
    version = one("pipeline_versions", **run["pipeline_version_reference"])
    documents = files[version["pipeline_version_id"]]
    declared = documents[0]["root"].get("inputDefinitions", {}).get("parameters", {})
    if unknown := set(run["runtime_config"]["parameters"]) - set(declared):
        raise Refusal(400, f"parameter(s) provided are not required by pipeline: {unknown}")
    run = add("runs", run | {"state": "PENDING", "state_history": []})
    if "cluster" in options:
        import kfp_workflow

        kfp_workflow.submit(options["cluster"], run, documents)
    return run


def refresh(run: Json) -> Json:
    """As on the real server, a run that is terminated is CANCELING and then FAILED."""
    state = options.get("state", "RUNNING")
    if "cluster" in options:
        import kfp_workflow

        state = kfp_workflow.state(options["cluster"], run["run_id"]) or run["state"]
    elif run["run_id"] in terminated:
        state = "FAILED"
    if run["run_id"] in terminated and state in ("PENDING", "RUNNING"):
        state = "CANCELING"
    if state != run["state"]:
        run["state"] = state
        run["state_history"].append({"state": state})
    return run


def terminate(run: Json) -> Json:
    if refresh(run)["state"] not in ("PENDING", "RUNNING", "CANCELING"):
        raise Refusal(400, f"Failed to terminate a run {run['run_id']}. Row not found")
    terminated.add(run["run_id"])
    run["state"] = "CANCELING"
    run["state_history"].append({"state": "CANCELING"})
    if "cluster" in options:
        import kfp_workflow

        kfp_workflow.terminate(options["cluster"], run["run_id"])
    return {}


def serve(method: str, path: list[str], query: Json, body: Any) -> Json:
    match method, *path:
        case "GET", "healthz":
            return {"multi_user": bool(options.get("multi_user"))}
        case "GET", ("pipelines" | "experiments") as collection:
            return page(collection, query, **scope(query))
        case "GET", "pipelines", pipeline_id, "versions":
            return page("pipeline_versions", query, pipeline_id=pipeline_id)
        case "GET", "experiments", experiment_id:
            return one("experiments", experiment_id=experiment_id)
        case "GET", "runs":
            return page("runs", query, experiment_id=query["experiment_id"])
        case "GET", "runs", run_id:
            return refresh(one("runs", run_id=run_id))
        case "POST", "pipelines":
            fields = body | {"name": body["display_name"]} | scope(body)
            return add("pipelines", fields, "name", "namespace")
        case "POST", "pipelines", "upload_version":
            one("pipelines", pipeline_id=query["pipelineid"])
            return add_version(query["pipelineid"], query["name"], body)
        case "POST", "experiments":
            if body.get("namespace") and not options.get("multi_user"):
                raise Refusal(400, "In single-user mode, the namespace must be empty")
            return add("experiments", body | scope(body), "display_name", "namespace")
        case "POST", "runs":
            return start(body)
        case "POST", "runs", action if action.endswith(":terminate"):
            return terminate(one("runs", run_id=action.removesuffix(":terminate")))
    raise Refusal(404, "Not Found")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = self.read_body()
        with lock:
            if options.get("away"):
                options["away"] -= 1
                self.send(503, "no healthy upstream")
            elif not self.is_logged_in():
                status = 200 if options.get("inline_login") else 302
                self.send(status, LOGIN_PAGE, Location="/dex/auth?state=secret-state")
            elif not self.path.startswith(GATEWAY + API):
                self.send(200, "<!DOCTYPE html><html>Kubeflow Central Dashboard</html>")
            else:
                self.call(body)

    do_POST = do_GET

    def is_logged_in(self) -> bool:
        if "token" in options:
            return self.headers["Authorization"] == f"Bearer {options['token']}"
        return "cookie" not in options or bool(self.headers["Cookie"] == options["cookie"])

    def read_body(self) -> Any:
        content = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.headers.get_content_maintype() != "multipart":
            return json.loads(content or "null")
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        return {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
            for part in email.message_from_bytes(head + content).walk()
            if part.get_filename()
        }

    def call(self, body: Any) -> None:
        address = urlsplit(self.path.removeprefix(GATEWAY))
        query, answer = dict(parse_qsl(address.query, keep_blank_values=True)), None
        try:
            answer = serve(self.command, address.path.removeprefix(API).split("/"), query, body)
            status, text = 200, json.dumps(answer)
        except Refusal as refusal:
            status, text = refusal.status, json.dumps({"message": str(refusal)})
        except ConnectionError as error:
            status, text = 500, json.dumps({"message": f"the cluster is away: {error}"})
        try:
            if "swagger" in options:
                swagger = Swagger(options["swagger"])
                swagger.check_exchange(self.command, address.path, query, body, answer)
        except ValueError as fault:
            held["faults"].append(f"{self.command} {address.path}: {fault}")
        if self.command == "POST" and address.path.endswith(options.get("lose", "?")):
            del options["lose"]
        else:
            self.send(status, text)

    def send(self, status: int, text: str, **headers: str) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(text.encode()))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}{GATEWAY}", flush=True)
    for line in sys.stdin:
        with lock:
            options.update(json.loads(line))
            if options.pop("terminate", False):
                terminate(held["runs"][-1])
            print(json.dumps(held), flush=True)


if __name__ == "__main__":
    main()
