"""A stand-in for the REST API of Kubeflow Pipelines, behind a gateway: kfp_server.py OPTIONS.

It prints its address. Each line of JSON on standard input then changes its options, and is
answered with all that it holds. It ends with its input. The options:

  version      one of kfp_versions.py; by default 2.16.0
  tag          the version that it reports, in place of what the release's image does
  multi_user   whether a namespace is mandatory
  direct       whether this is the address within the cluster, with no gateway. A multi-user server
               then takes only `token`, or with `cluster` an account's token for KFP's audience.
  listen       the IP address to listen on; by default 127.0.0.1
  unready      how many more times the gateway's healthz gets no answer from the API in time
  token        the bearer token that it wants, or
  cookie       the cookie that it wants; without either it shows a login page
  inline_login whether that page comes in place of the answer, and not through a redirect
  swagger      KFP's swagger file; departures from it are listed under `faults`
  cluster      the test cluster's namespace in which runs are carried out, as Argo Workflows
  state        without a cluster, the state of every run
  terminate    terminates the last run, as somebody might on its page
  fire         starts a run of the last recurring run, whatever the time
  away         how many requests to answer with 503
  lose         the end of a path; the next POST to it is carried out, but its answer is lost
"""

import contextlib
import email
import json
import sys
import threading
import time
import uuid
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import kfp_recurring
import yaml
from kfp_versions import DEFAULT, Version
from swagger import Swagger

Json = dict[str, Any]

GATEWAY, API = "/pipeline", "/apis/v2beta1/"
AUDIENCE = "pipelines.kubeflow.org"
LOGIN_PAGE = "<!DOCTYPE html><html><h2>Log in to Your Account</h2></html>"

options: Json = json.loads(sys.argv[1])
COLLECTIONS = "pipelines pipeline_versions experiments runs recurring_runs faults"
held: dict[str, list[Any]] = {name: [] for name in COLLECTIONS.split()}
files: dict[str, list[Json]] = {}
# What the gateway last heard from the API. It keeps repeating that.
heard: Json = {}
terminated: set[str] = set()
lock = threading.Lock()


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def server_version() -> Version:
    return Version(options.get("version", DEFAULT))


def health() -> Json:
    own = server_version().health() | {"multi_user": bool(options.get("multi_user"))}
    own["tag_name"] = options.get("tag", own["tag_name"])
    if options.get("direct"):
        return own
    page = {"buildDate": "", "frontendCommitHash": "", "frontendTagName": own["tag_name"]}
    if options.get("unready"):
        options["unready"] -= 1
        return page | heard | {"apiServerReady": False}
    names = {
        "commit_sha": "apiServerCommitHash",
        "tag_name": "apiServerTagName",
        "pipeline_store": "pipelineStore",
    }
    heard.update({names.get(key, key): value for key, value in own.items()})
    heard["apiServerMultiUser"] = own["multi_user"]
    return page | heard | {"apiServerReady": True}


def authorize(header: str | None, namespace: str | None) -> None:
    """Within the cluster no gateway vouches for the user, so a cookie counts for nothing."""
    token = (header or "").removeprefix("Bearer ")
    if token == options.get("token"):
        return
    cause = "Request header error: there is no user identity header."
    if token and "cluster" in options:
        import kube

        spec: Json = {"token": token, "audiences": [AUDIENCE]}
        review = kube.review("authentication.k8s.io/v1", "TokenReview", spec)
        if review.get("authenticated"):
            user, namespace = review["user"]["username"], namespace or options["cluster"]
            asked = {"group": AUDIENCE, "resource": "runs", "verb": "create"}
            spec = {"user": user, "resourceAttributes": asked | {"namespace": namespace}}
            if kube.review("authorization.k8s.io/v1", "SubjectAccessReview", spec)["allowed"]:
                return
            raise Refusal(403, f"PermissionDenied: User '{user}' is not authorized")
        cause = f"Review.Status.Authenticated is false. Error {review.get('error', '')}"
    raise Refusal(401, f"Unauthenticated: User identity is empty in the request header: {cause}")


def matching(collection: str, **fields: Any) -> list[Json]:
    return [item for item in held[collection] if all(item.get(k) == v for k, v in fields.items())]


def one(collection: str, **fields: Any) -> Json:
    if found := matching(collection, **fields):
        return found[0]
    raise Refusal(404, f"ResourceNotFoundError: {collection} {fields} not found")


def add(collection: str, item: Json, *unique: str) -> Json:
    if unique and matching(collection, **{key: item.get(key) for key in unique}):
        raise Refusal(409, "Already exist error")
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    held[collection].append(item | {f"{collection[:-1]}_id": str(uuid.uuid4()), "created_at": now})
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
    found = matching(collection, **fields)[
        :: {"": 1, "created_at desc": -1}[query.get("sort_by", "")]
    ]
    first = int(query.get("page_token", 0))
    end = first + min(int(query.get("page_size", 20)), 200)
    key = "recurringRuns" if collection == "recurring_runs" else collection
    more = {"next_page_token": str(end)} if found[end:] else {}
    # As in protobuf's JSON, what is empty is left out.
    return {key: found[first:end], "total_size": len(found)} | more if found else {}


def add_version(pipeline_id: str, name: str, form: Json) -> Json:
    fields = {"pipeline_id": pipeline_id, "name": name, "display_name": name}
    version = add("pipeline_versions", fields, "pipeline_id", "name")
    files[version["pipeline_version_id"]] = list(yaml.safe_load_all(form["uploadfile"]))
    return version


def compiled(run: Json) -> list[Json]:
    """The pipeline file of a run or a recurring run, if the server can compile it."""
    one("experiments", experiment_id=run["experiment_id"])
    version = one("pipeline_versions", **run["pipeline_version_reference"])
    documents = files[version["pipeline_version_id"]]
    declared = documents[0]["root"].get("inputDefinitions", {}).get("parameters", {})
    if unknown := set(run["runtime_config"]["parameters"]) - set(declared):
        raise Refusal(400, f"parameter(s) provided are not required by pipeline: {unknown}")
    server = server_version()
    for settings in server.executors(documents).values():
        if server.refuses_unknown_settings and (field := next(server.unknown_fields(settings), "")):
            cause = f'failed to unmarshal kubernetes config: proto: unknown field "{field}"'
            raise Refusal(500, f"InternalServerError: Failed to compile job: {cause}")
    return documents


def start(run: Json) -> Json:
    documents = compiled(run)
    run = add("runs", run | {"state": "PENDING", "state_history": []})
    if "cluster" in options:
        import kfp_workflow

        default = "default-editor" if options.get("multi_user") else "pipeline-runner"
        account = run.get("service_account", default)
        kfp_workflow.submit(server_version(), options["cluster"], account, run, documents)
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


def persist() -> None:
    """The real server records how a run has ended, and so still knows once Argo has removed it."""
    while True:
        time.sleep(1)
        with lock, contextlib.suppress(ConnectionError):
            for run in held["runs"]:
                if run["state"] not in ("SUCCEEDED", "FAILED"):
                    refresh(run)
            for recurring in held["recurring_runs"]:
                own = matching("runs", recurring_run_id=recurring["recurring_run_id"])
                active = sum(run["state"] not in ("SUCCEEDED", "FAILED") for run in own)
                if kfp_recurring.is_due(recurring, active):
                    start(kfp_recurring.run_of(recurring))


def serve_recurring(method: str, path: list[str], query: Json, body: Any) -> Json:
    if method == "GET" and not path:
        return page("recurring_runs", query, **scope(query))
    if not path:
        compiled(body)
        try:
            return add("recurring_runs", kfp_recurring.accepted(body, server_version()))
        except ValueError as error:
            raise Refusal(400, f"Invalid input error: {error}") from error
    key, _, verb = path[0].partition(":")
    recurring = one("recurring_runs", recurring_run_id=key)
    if method == "POST":
        recurring |= kfp_recurring.mode({"enable": True, "disable": False}[verb])
    elif method == "DELETE":
        held["recurring_runs"].remove(recurring)
        orphans = query.get("propagation_policy") == "ORPHAN"
        if "cluster" in options and not (orphans and server_version().can_orphan_workflows):
            import kfp_workflow

            for run in matching("runs", recurring_run_id=key):
                kfp_workflow.delete(options["cluster"], run["run_id"])
    return recurring if method == "GET" else {}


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
            return health()
        case "GET", ("pipelines" | "experiments") as collection:
            return page(collection, query, **scope(query))
        case "GET", "pipelines", pipeline_id, "versions":
            return page("pipeline_versions", query, pipeline_id=pipeline_id)
        case "GET", "experiments", experiment_id:
            return one("experiments", experiment_id=experiment_id)
        case "GET", "runs":
            if "experiment_id" in query:
                return page("runs", query, experiment_id=query["experiment_id"])
            scope(query)
            for run in held["runs"]:
                refresh(run)
            return page("runs", query)
        case _, "recurringruns", *rest:
            return serve_recurring(method, rest, query, body)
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
            elif options.get("direct"):
                self.call(body)
            elif not self.is_logged_in():
                status = 200 if options.get("inline_login") else 302
                self.send(status, LOGIN_PAGE, Location="/dex/auth?state=secret-state")
            elif not self.path.startswith(GATEWAY + API):
                self.send(200, "<!DOCTYPE html><html>Kubeflow Central Dashboard</html>")
            else:
                self.call(body)

    do_POST = do_DELETE = do_GET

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
        is_direct = options.get("direct")
        address = urlsplit(self.path if is_direct else self.path.removeprefix(GATEWAY))
        is_greeting = address.path == f"{API}healthz"
        query, answer = dict(parse_qsl(address.query, keep_blank_values=True)), None
        try:
            if is_direct and options.get("multi_user") and not is_greeting:
                authorize(self.headers["Authorization"], query.get("namespace"))
            answer = serve(self.command, address.path.removeprefix(API).split("/"), query, body)
            status, text = 200, json.dumps(answer)
        except Refusal as refusal:
            status, text = refusal.status, json.dumps({"message": str(refusal)})
        except ConnectionError as error:
            status, text = 500, json.dumps({"message": f"the cluster is away: {error}"})
        try:
            # The real answer to healthz has more fields than the swagger.
            if "swagger" in options and address.path.startswith(API) and not is_greeting:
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
    server_version()
    host = options.get("listen", "127.0.0.1")
    server = ThreadingHTTPServer((host, 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    if "cluster" in options:
        threading.Thread(target=persist, daemon=True).start()
    prefix = "" if options.get("direct") else GATEWAY
    print(f"http://{host}:{server.server_port}{prefix}", flush=True)
    for line in sys.stdin:
        with lock:
            options.update(json.loads(line))
            if options.pop("terminate", False):
                terminate(held["runs"][-1])
            if options.pop("fire", False):
                start(kfp_recurring.run_of(held["recurring_runs"][-1]))
            print(json.dumps(held), flush=True)


if __name__ == "__main__":
    main()
